"""Drafting a DR task: one search for each hop, whose pages hold that hop's fact."""

import functools
import random
from pathlib import Path

from memgym_envs.memory_spaces.tokens import estimate_tokens
from memgym_envs.tracks.synthetic.generator import Generator
from memgym_envs.tracks.synthetic.instances import PAGE_TOKENS, PageRun, QaTask, with_facts
from memgym_envs.tracks.synthetic.language import QaLanguage
from memgym_envs.tracks.synthetic.settings import QaSettings
from memgym_envs.tracks.synthetic.writing import StatedLink, Writer

_FEWEST_PAGES = 2
_ASIDES = 0.2  # times `distractors`: the share of sentences that name what was searched for


class DrGenerator(Generator):
    name = "dr"
    language = QaLanguage(Path(__file__).with_name("language.toml"))
    presets = {
        "easy": QaSettings(length=10_000, hops=2, chains=1, distractors=0.3, corrections=0.2),
        "medium": QaSettings(length=20_000, hops=4, chains=2, distractors=0.4, corrections=0.3),
        "hard": QaSettings(length=50_000, hops=8, chains=4, distractors=0.85, corrections=0.8),
    }

    def _page_counts(self, held: int) -> list[int]:
        """Equal shares, unless the held fact needs more to lie anywhere in half of its pages."""
        hops, span = self.settings.hops, self.settings.span
        total, others = self.settings.length // PAGE_TOKENS, hops - 1
        if total < (needed := max(span, _FEWEST_PAGES) + _FEWEST_PAGES * others):
            raise self.settings.too_short(needed * PAGE_TOKENS)
        longest = max(total // hops, min(2 * span, total - _FEWEST_PAGES * others))
        counts = [(total - longest + hop) // others for hop in range(others)]
        return [*counts[:held], longest, *counts[held:]]

    def draft(self, task_id: str, split: str, rng: random.Random) -> QaTask:
        settings = self.settings
        writer = Writer(self.language, settings, split, rng)
        chains = writer.chains(writer.relations)
        held = rng.randrange(settings.hops)
        counts = self._page_counts(held)

        def aside(fact: StatedLink, may_rival: bool) -> StatedLink | None:
            is_due = rng.random() < _ASIDES * settings.distractors
            return writer.aside(fact, may_rival) if is_due else None

        turns, gold, tokens, pages_left = [], [], settings.length, sum(counts)
        for hop, link in enumerate(link for links in chains for link in links):
            places = settings.pages_for(counts[hop], hop == held)
            fact, pages = writer.plant(link, places), []
            prompt = estimate_tokens(f"\n[Page 10 of {counts[hop]}. Next: open]")
            tokens -= prompt + 5 * (hop + 2)  # the search's own step, and the list of searches
            for number in range(counts[hop]):
                extra = functools.partial(aside, fact, number in places)
                page, used = writer.page(number, tokens / pages_left - prompt, extra)
                pages.append(page)
                tokens, pages_left = tokens - used - prompt, pages_left - 1
            turns.append(PageRun(query=link.subject, pages=tuple(pages)))
            gold.append(writer.written[fact])
        instance = QaTask(
            id=task_id,
            track="dr",
            split=split,
            asks_first=True,
            window=settings.span - 1,
            turns=tuple(turns),
            questions=(writer.question(chains),),
        )
        return with_facts(instance, [gold])
