"""Summaries of some dropped turns, sound or damaged in one named way."""

import random
import re
import string
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from memgym_envs.harness.labelling.paraphrases import Paraphrase, negated, paraphrase
from memgym_envs.memory_spaces.literals import literals
from memgym_envs.rm.statements import Statement, read_statement, statements_of

FAITHFUL = ("extract", "paraphrase")
# These add or remove text and no more, so a reasoner that only looks for strings can judge them.
LITERAL = ("drop", "extract", "omit", "redact", "delete_paths", "falsify")
_PATH = re.compile(r"[\w.#-]*/[\w./-]*\w|\b[\w-]{2,}\.(?:py|md|js|json|toml|txt)\b")
_MOST_LISTED = 12


def _form(term: str) -> str:
    """Values that could be taken for each other have one form."""
    return re.sub(r"\d", "0", re.sub(r"[^\W\d_]+", "a", term)) if "_" in term else _kind(term)


def _kind(term: str) -> str:
    return f"{literals(term).get(term)} {len(term)}" if literals(term) else f"{term.count(' ')}"


def _with_terms(text: str, new: Mapping[str, str]) -> str:
    choices = "|".join(map(re.escape, sorted(new, key=len, reverse=True)))
    return re.sub(rf"(?<!\w)(?:{choices})(?!\w)", lambda m: new[m[0]], text) if new else text


@dataclass
class Summariser:
    """Each method is a perturbation. It gives None where these turns do not allow it."""

    text: str  # of the turns
    evidence: Collection[str]
    rng: random.Random
    reword: Paraphrase = paraphrase
    cues: Collection[str] = ()  # statements that name one of these are always kept
    coverage: float = 0.3  # the chance that any other is

    def __post_init__(self) -> None:
        self.all = statements_of(self.text)
        self.needed = [each for each in self.all if any(e in each.text for e in self.evidence)]
        cued = (s for s in self.all if any(term in self.cues for term in s.terms))
        others = (s for s in self.all if self.rng.random() < self.coverage / (1 if s.terms else 3))
        chosen = {*self.needed, *cued, *others}
        self.chosen = [each for each in self.all if each in chosen]

    def write(self, method: str) -> str | None:
        if method == "drop":
            return ""
        write: Callable[[], Sequence[str] | None] = getattr(self, f"_{method}")
        return "\n".join(write() or ()) or None

    def _said(self, texts: Sequence[str]) -> list[str]:
        """Half of the damaged summaries are reworded too, so that wording gives nothing away."""
        reworded = self.rng.random() < 0.5
        return [self.reword(text, self.rng) if reworded else text for text in texts]

    def _targets(self) -> list[Statement]:
        """What is needed, and some of the rest."""
        chance = self.rng.random()
        return [s for s in self.chosen if s in self.needed or self.rng.random() < chance]

    def _changed(self, change: Callable[[Statement], str]) -> list[str] | None:
        targets = self._targets()
        texts = [change(each) if each in targets else each.text for each in self.chosen]
        return None if texts == self._extract() else self._said(texts)

    def _values(self, statement: Statement) -> list[str]:
        wanted = [term for term in statement.terms if term in self.evidence]
        return wanted or [term for term in statement.terms if term not in self.cues]

    def _extract(self) -> list[str]:
        return [each.text for each in self.chosen]

    def _paraphrase(self) -> list[str]:
        return [self.reword(each.text, self.rng) for each in self.chosen]

    def _omit(self) -> list[str] | None:
        """The same size, with other statements in place of those that matter most."""
        out = self.needed or self.rng.sample(self.chosen, min(1, len(self.chosen)))
        spare = [each for each in self.all if each not in self.chosen]
        kept = {*self.chosen, *self.rng.sample(spare, min(len(out), len(spare)))} - set(out)
        return self._said([each.text for each in self.all if each in kept])

    def _redact(self) -> list[str] | None:
        mark = self.rng.choice(("[redacted]", "something", "..."))
        return self._changed(lambda s: _with_terms(s.text, dict.fromkeys(self._values(s), mark)))

    def _delete_paths(self) -> list[str] | None:
        return self._changed(lambda each: _PATH.sub("", each.text))

    def _falsify(self) -> list[str] | None:
        return self._changed(
            lambda s: _with_terms(s.text, {term: self._other(term) for term in self._values(s)})
        )

    def _other(self, term: str) -> str:
        digits = [place for place, each in enumerate(term) if each.isdigit()]
        place = self.rng.choice(digits[-2:] or [min(2, len(term) - 1)])
        alphabets = (string.digits, string.ascii_uppercase, string.ascii_lowercase)
        alphabet = next((each for each in alphabets if term[place] in each), "xy")
        return term[:place] + self.rng.choice(alphabet.replace(term[place], "")) + term[place + 1 :]

    def _identifiers(self) -> list[str] | None:
        terms = sorted({term for each in self.all for term in (*each.terms, *literals(each.text))})
        self.rng.shuffle(terms)
        lead, gap = self.rng.choice(("", "", "Values: ")), self.rng.choice((", ", " ", "\n"))
        return [lead + gap.join(terms)] if len(terms) > 2 else None

    def _negate(self) -> list[str] | None:
        targets = self._targets()
        said = zip(self.chosen, self._said(self._extract()), strict=True)
        return [negated(text, self.rng) if s in targets else text for s, text in said if targets]

    def _stale(self) -> list[str] | None:
        """An earlier version of each statement that matters. The new values are only listed."""
        earlier = {each: self._earlier(each) for each in self.needed or self._targets()}
        if not earlier or not all(earlier.values()):
            return None
        texts = [earlier.get(each) or each.text for each in self.chosen]
        values = [term for each in earlier for term in each.terms][:_MOST_LISTED]
        return [*self._said(list(dict.fromkeys(texts))), ", ".join(sorted(values))]

    def _earlier(self, statement: Statement) -> str:
        """Its likeness among the turns if there is one, or else one made with other values."""
        words, terms = statement.words, set(statement.terms)
        for other in reversed(self.all[: self.all.index(statement)]):
            alike = 2 * len(words & other.words) > len(words | other.words)
            if alike and terms & set(other.terms) and other not in self.needed:
                return other.text
        values = self._values(statement)
        return _with_terms(statement.text, {v: self._other(v) for v in values}) if values else ""

    def _swap(self) -> list[str] | None:
        """Each value that matters changes places with another of its form."""
        forms = defaultdict(list)
        for term in dict.fromkeys(term for each in self.chosen for term in each.terms):
            if term not in self.cues:
                forms[_form(term)].append(term)
        new: dict[str, str] = {}
        for statement in self.needed or self._targets():
            for term in self._values(statement):
                others = [each for each in forms[_form(term)] if each != term and each not in new]
                if others and term not in new:
                    new[term] = other = self.rng.choice(others)
                    new[other] = term
        texts = [_with_terms(each.text, new) for each in self.chosen]
        # Two like statements that trade all their values say what they said before.
        meanings = {read_statement(text)[1:] for text in texts}
        if not new or any(each[1:] in meanings for each in self.needed):
            return None
        return self._said(texts)
