"""Drafting a DR task: one search for each hop, whose pages hold that hop's fact among others."""

import functools
import random
from pathlib import Path

from memgym_envs.memory_spaces.tokens import estimate_tokens
from memgym_envs.tracks.synthetic.announcement import announcement
from memgym_envs.tracks.synthetic.generator import Generator
from memgym_envs.tracks.synthetic.instances import HopQuestion, PageRun, QaTask, with_facts
from memgym_envs.tracks.synthetic.language import QaLanguage
from memgym_envs.tracks.synthetic.settings import QaSettings
from memgym_envs.tracks.synthetic.writing import StatedLink, Writer

_FEWEST_PAGES = 2
_ASIDES = 0.2  # times `distractors`: the share of sentences that name what was searched for
_LATER_HOPS, _LATER_ROUTES = 2, 2


class DrSettings(QaSettings, frozen=True):
    def check(self) -> None:
        super().check()
        if self.questions > 1 and not self.candidates:
            raise ValueError(f"questions={self.questions} needs candidates, such as candidates=90.")


class DrGenerator(Generator):
    name = "dr"
    language = QaLanguage(Path(__file__).with_name("language.toml"))
    presets = {
        "starter": DrSettings(
            length=500, hops=1, chains=1, distractors=0, corrections=0, span=4, plain=True
        ),
        "easy": DrSettings(length=10_000, hops=2, chains=1, distractors=0.3, corrections=0.2),
        "medium": DrSettings(length=20_000, hops=4, chains=2, distractors=0.4, corrections=0.3),
        "standard": DrSettings(
            length=20_000,
            hops=3,
            chains=1,
            distractors=0.2,
            corrections=0.5,
            questions=8,
            candidates=90,
        ),
        "hard": DrSettings(length=50_000, hops=8, chains=4, distractors=0.85, corrections=0.8),
    }

    def _page_counts(self, held: int) -> list[int]:
        """Equal shares, unless the held fact needs more to lie anywhere in half of its pages."""
        hops, span, page_tokens = self.settings.hops, self.settings.span, self.settings.page_tokens
        total, others = self.settings.length // page_tokens, hops - 1
        if total < (needed := max(span, _FEWEST_PAGES) + _FEWEST_PAGES * others):
            raise self.settings.too_short(needed * page_tokens)
        longest = max(total // hops, min(2 * span, total - _FEWEST_PAGES * others))
        counts = [(total - longest + hop) // others for hop in range(others)]
        return [*counts[:held], longest, *counts[held:]]

    def _later(
        self, writer: Writer, count: int, rng: random.Random
    ) -> tuple[str, list[tuple[HopQuestion, list[StatedLink]]]]:
        """The announcement, and the questions that follow the first, each with its facts."""
        if not (asked := self.settings.questions - 1):
            return "", []
        anywhere, early = (self.settings.pages_for(count, held) for held in (False, True))
        endings = rng.sample(writer.relations, _LATER_ROUTES)
        routes = [writer.route(_LATER_HOPS, last) for last in endings]
        later = []
        for number in range(max(asked, writer.reserve(routes, len(anywhere)))):
            links = writer.along(routes[number % len(routes)])
            claims = writer.plant_all(links, anywhere, early)
            if number < asked:
                later.append((writer.question([links]), claims))
        opening = f"After question 1 come {asked} more, with no more searches or pages."
        return announcement(opening, routes), later

    def draft(self, task_id: str, split: str, rng: random.Random) -> QaTask:
        settings = self.settings
        writer = Writer(self.language, settings, split, rng)
        chains = writer.chains(writer.relations)
        held = rng.randrange(settings.hops)
        counts = self._page_counts(held)
        brief, later = self._later(writer, sum(counts), rng)

        def aside(fact: StatedLink, may_rival: bool) -> StatedLink | None:
            is_due = rng.random() < _ASIDES * settings.distractors
            return writer.aside(fact, may_rival) if is_due else None

        turns, gold, tokens, pages_left = [], [], settings.length, sum(counts)
        tokens -= sum(estimate_tokens(f"Question 2:\n{q.text}\n[Next: answer]") for q, _ in later)
        for hop, link in enumerate(link for links in chains for link in links):
            first = sum(counts[:hop])
            places = [first + number for number in settings.pages_for(counts[hop], hop == held)]
            fact, pages = writer.plant(link, places), []
            prompt = estimate_tokens(f"\n[Page 10 of {counts[hop]}. Next: open]")
            tokens -= prompt + 5 * (hop + 2)  # the search's own step, and the list of searches
            for number in range(first, first + counts[hop]):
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
            brief=brief,
            asks_first=True,
            plain=not settings.is_dated,
            window=settings.span - 1,
            turns=tuple(turns),
            questions=(writer.question(chains), *(question for question, _ in later)),
        )
        written = ([writer.written[claim] for claim in claims] for _, claims in later)
        return with_facts(instance, [gold, *written])
