"""Inventing chains of facts, and writing them on pages among others made in the same way."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from memgym_envs.memory_spaces.tokens import estimate_tokens
from memgym_envs.tracks.synthetic.announcement import HopRoute, nested
from memgym_envs.tracks.synthetic.instances import HopQuestion
from memgym_envs.tracks.synthetic.language import AMOUNT, Genre, QaLanguage, Relation, usable
from memgym_envs.tracks.synthetic.names import Names, pick
from memgym_envs.tracks.synthetic.settings import QaSettings

_SENTENCE_TOKENS = 30  # about
_CANDIDATE_SHARE = 0.6  # of their pages, at most, since planted claims fall unevenly
# `nested` reads from the answer back to the name, and `onward` from the name to the answer.
_ASKING = (
    "Give {nested}.",
    "Find {nested}.",
    "Work out {nested}.",
    "Start from {name} and find {onward}.",
    "Take {name}, and look up {onward}.",
    "Beginning with {name}, trace {onward}.",
)
_ADDING = ("Add up these numbers.", "What is the sum of these?", "What do these come to in all?")


class Link(NamedTuple):
    subject: str
    relation: Relation
    value: str


class StatedLink(NamedTuple):
    link: Link
    date: int
    stance: str  # a field of Genre


class Writer:
    """A fact that will be asked for gets the same rivals, wording and dates as any other."""

    def __init__(
        self,
        language: QaLanguage,
        settings: QaSettings,
        split: str,
        rng: random.Random,
        functions: Sequence[str] = (),
        share: float = 1.0,  # of the length that is prose
    ) -> None:
        self._language, self._settings, self._split, self._rng = language, settings, split, rng
        self.relations = language.subjects[rng.choice(list(language.subjects))]
        self.names = Names(language, split, rng, functions)
        self._planted: defaultdict[int, list[StatedLink]] = defaultdict(list)
        self.written: dict[StatedLink, tuple[str, str]] = {}  # for each planted claim
        self._density = 0.35  # tokens a character on the last page: counting each sentence is slow
        self._unannounced: list[Relation] = []
        self._others = self._other_claims(int(share * settings.length / _SENTENCE_TOKENS))

    def _pick(self, phrasings: Sequence[str]) -> str:
        return pick(usable(phrasings, self._split), self._rng)

    def route(self, length: int, last: Relation) -> HopRoute:
        return [link.relation for link in self.chain(length, last)][:length]

    def along(self, route: HopRoute, value: str = "") -> list[Link]:
        """Links between new names, of which the last leads to `value`."""
        names = [self.names.fresh(relation.source) for relation in route]
        names.append(value or self.names.fresh(route[-1].target))
        return list(map(Link, names, route, names[1:]))

    def reserve(self, routes: Sequence[HopRoute], pages: int) -> int:
        """Keeps these relations for the candidates, and says how many of those fit the pages."""
        settings = self._settings
        self._unannounced = [r for r in self.relations if not any(r in each for each in routes)]
        size = fmean(map(len, routes)) * settings.claims_for_a_fact * _SENTENCE_TOKENS
        return min(settings.candidates, int(_CANDIDATE_SHARE * pages * settings.page_tokens / size))

    def chain(self, length: int, last: Relation, value: str = "") -> list[Link]:
        """Links that lead to `last`, made from the end backward."""
        links = [Link(self.names.fresh(last.source), last, value or self.names.fresh(last.target))]
        while len(links) < length:
            leading = [each for each in self.relations if each.target == links[0].relation.source]
            relation = pick(leading, self._rng)
            links.insert(0, Link(self.names.fresh(relation.source), relation, links[0].subject))
        return links

    def chains(self, endings: Sequence[Relation]) -> list[list[Link]]:
        """Those of one question. Several chains end in the same amount, to be added up."""
        lengths = self._settings.chain_lengths(self._rng)
        last = self._rng.choice([r for r in endings if r.target == AMOUNT or len(lengths) == 1])
        return [self.chain(length, last) for length in lengths]

    def question(self, chains: Sequence[Sequence[Link]]) -> HopQuestion:
        parts = []
        for links in chains:
            name, nouns = links[0].subject, [link.relation.noun for link in links]
            inward = nested([link.relation for link in links], name)
            onward = f"the {nouns[0]}" + "".join(f", then the {noun} of that" for noun in nouns[1:])
            asking = _ASKING[0] if self._settings.plain else self._pick(_ASKING)
            parts.append(asking.format(name=name, nested=inward, onward=onward))
        if len(chains) > 1:
            lines = [self._pick(_ADDING), *(f"- {part}" for part in parts)]
            total = sum(int(links[-1].value) for links in chains)
            return HopQuestion(text="\n".join(lines), answer=str(total))
        answer = chains[0][-1].value
        number = answer.partition("-")[2]
        return HopQuestion(text=parts[0], answer=answer, aliases=(number,) * number.isdigit())

    def _rival(self, link: Link) -> Link:
        while (value := self.names.fresh(link.relation.target)) == link.value:
            pass  # amounts and functions can repeat
        return Link(link.subject, link.relation, value)

    def _claims(self, link: Link) -> list[StatedLink]:
        """The claim that holds, then the versions that it replaces, then its near misses."""
        rng, settings, all_dates = self._rng, self._settings, self._language.dates
        versions = [link]
        while len(versions) < 3 and rng.random() < settings.corrections:
            versions.append(self._rival(link))
        dates = sorted(rng.sample(all_dates, len(versions)), reverse=True)
        stances = ["corrects"] * (len(versions) - 1) + ["states"]
        if settings.candidates:  # or the wording would tell which holds, and no date need be kept
            rng.shuffle(stances)
        claims = list(map(StatedLink, versions, dates, stances))
        for _ in range(int(settings.near_misses + rng.random())):
            rival = self._rival(link)
            if rng.random() < 0.5:
                claims.append(StatedLink(rival, pick(all_dates, rng), "denies"))
            else:
                twin = self.names.like(link.subject, link.relation.source)
                claims.append(StatedLink(Link(twin, *rival[1:]), dates[0], stances[0]))
        return claims

    def _other_claims(self, wanted: int) -> Iterator[StatedLink]:
        while True:
            claims: list[StatedLink] = []
            while len(claims) < wanted:
                chains = (
                    [self.along([pick(self._unannounced, self._rng)])]
                    if self._unannounced
                    else self.chains(self.relations)
                )
                claims += [
                    each for links in chains for link in links for each in self._claims(link)
                ]
            self._rng.shuffle(claims)
            yield from claims
            wanted = 50

    def plant(self, link: Link, pages: Sequence[int]) -> StatedLink:
        """Scatter a fact and its rivals over these pages, in any order."""
        claims = self._claims(link)
        for claim in claims:
            self._planted[self._rng.choice(pages)].append(claim)
        return claims[0]

    def plant_all(
        self, links: Sequence[Link], pages: Sequence[int], early: Sequence[int] = ()
    ) -> list[StatedLink]:
        """One of them goes on the `early` pages, if there are such."""
        held = self._rng.choice(links) if early and links else None
        return [self.plant(link, early if link is held else pages) for link in links]

    def aside(self, fact: StatedLink, may_rival: bool) -> StatedLink:
        """Something else about the subject of a fact, which leaves that fact standing."""
        rng, (name, asked, _) = self._rng, fact.link
        related = [each for each in self.relations if asked.source in (each.source, each.target)]
        relation = rng.choice([each for each in related if may_rival or each is not asked])
        if relation.source == asked.source:
            link = Link(name, relation, self.names.fresh(relation.target))
        else:
            link = Link(self.names.fresh(relation.source), relation, name)
        _, date, stance = next(self._others)
        if relation is asked and (date >= fact.date or fact.stance == "states"):
            stance = "denies"
        return StatedLink(link, date, stance)

    def sentence(self, claim: StatedLink, genre: Genre) -> tuple[str, str]:
        """With the clause that is its core."""
        subject, relation, value = claim.link
        if not self._settings.is_dated:
            clause = f"The {relation.noun} of {subject} is {value}"
            return f"{clause}.", clause
        clause = self._pick(relation.phrases).format(s=subject, v=value)
        frame = self._pick(getattr(genre, claim.stance))
        return frame.format(claim=clause, date=self._language.date.format(claim.date)), clause

    def page(
        self, number: int, tokens: float, extra: Callable[[], StatedLink | None] = lambda: None
    ) -> tuple[str, int]:
        """With its tokens: what was planted there, filled up from `extra` or else other chains."""
        genre = self._rng.choice(self._language.genres)
        title, planted = self._pick(genre.titles), self._planted.pop(number, [])
        lines, used = [], len(title) * self._density
        while planted or used + _SENTENCE_TOKENS / 2 < tokens:
            if planted:
                claim = planted.pop()
                sentence, _ = self.written[claim] = self.sentence(claim, genre)
            else:
                sentence, _ = self.sentence(extra() or next(self._others), genre)
            lines.append(sentence)
            used += (len(sentence) + 1) * self._density
        self._rng.shuffle(lines)
        text = "\n".join([title, *lines])
        self._density = (size := estimate_tokens(text)) / len(text)
        return text, size
