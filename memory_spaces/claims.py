"""Reading English notes as claims: which value goes with which name, and whether it is denied.

Words are not understood. A claim is found from where names stand: in one clause, under a heading,
or after the name that the sentence is about.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from memgym_envs.memory_spaces.literals import WORD, word_stems
from memgym_envs.utils.caching import cached_by_text

HEADING_REACH = 24  # lines
_LONGEST_LINE = 20_000  # characters. A longer one is read in pieces
_CACHED_LENGTH = 2000
_FIELDS = 3
_NEGATION_REACH = 4  # words
_NEIGHBOURS = 4  # names on either side that a value may belong to

_ITEM = re.compile(r"\s*(?:[-*•+]|\d{1,3}[.)])\s+(?:\[[ x]\] )?")
_BULLET = re.compile(rf"{_ITEM.pattern}|\s{{2,}}(?=\S)")
_FIELD = re.compile(rf'(?:(?:{_ITEM.pattern})?[A-Za-z][a-z_ ]{{1,30}}|\s*"[\w ]{{1,30}}"): \S')
_MESSAGE = re.compile(r"\n(?=\[(?:step|summary of|recalled at) )")
_LONE = re.compile(r"\s*[^\s:=>|,]+\s*")
_PRONOUN = r"(?i:its?|his|her|their|he|she|they)\b"
_CONTINUES = re.compile(rf"\s*(?:{_PRONOUN}|(?:That|This) (?:is|was)\b)")
_POSSESSIVE = re.compile(r"\b(?:its|his|her|their)\b", re.IGNORECASE)
# What the environment adds, and places in the episode, are no part of what is said.
_MARKS = re.compile(
    r"\[(?:step|summary of|recalled at|memory file|Page|Pause|\d+ pages|[\d/]+ tokens|ref=)"
    r"[^\]\n]{0,300}\]|\b(?:[Ss]teps?|[Pp]ages?) \d+(?:-\d+)?(?: of \d+)?"
)
_LINE_NUMBER = re.compile(r",? L(?=\d+\b)|(?<=\.py):(?=\d+\b)")
_OWNED_TITLE = re.compile(r"(?<=['’]s )[A-Z][a-z]+ [A-Z][a-z]+(?= is |:)")
_PLAIN = re.compile(r"(?<![\w./])[A-Za-z]?[a-z]+(?![\w/]|\.\w)|[:=>→←⇒|—–]")
_CODE = re.compile(r"`[^`]{1,200}`")
_DATE = r"\b[Dd]ay\W{1,4}\d{1,3}\b|(?<![\w.@/#$-])(?:19|20)\d\d(?:-\d\d-\d\d)?(?![\w@/-]|\.\w)"
_NAME = (
    r"\b(?!(?:The|An|In|On|For|From|To) )[A-Z][a-z]+ [A-Z][a-z]+\b(?! [A-Z][a-z])"
    r"|(?<![\w.@/-])(?:\w+\(\)|(?=[\w.@/-]*?(?:\d|\w\.[a-z]{2}))\w[\w.@/-]+\w)"
)
_SHAPED = re.compile(f"(?P<date>{_DATE})|{_NAME}")
# While a line is read, one character stands for each name or date.
_FIRST_SLOT = 0xF0000
_SLOT = "[\U000f0000-\U000ffffd]"
_SLOTS = re.compile(_SLOT)
_SENTENCE = re.compile(r"(?<=[.!?])[\"')]*\s+|\\n|\}")
_REPLACES = r"supersedes|replac(?:es|ing)|beats|overrides|instead of|rather than|other than"
_EARLIER = rf"(?:was|previously|formerly|earlier|old|older):? (?:the )?{_SLOT}"
_CLAUSE = re.compile(
    r"([;,]|\s[|/]\s|\b(?:and|but|while|whereas|which|who|where|then|so|because)\b"
    rf"|(?=\b(?:{_REPLACES})\b)|[(—–](?= ?(?:not |{_EARLIER})))"
)
_REPLACED = re.compile(
    rf"\bfrom (?:the )?{_SLOT}(?: \({_SLOT}\))? (?=to\b)|{_SLOT}(?: \({_SLOT}\))?,? "
    r"(?:is |was )?(?:later )?(?=(?:superseded|replaced|corrected) (?:by|to)\b)"
)
_SET_ASIDE = re.compile(rf"\s*(?:(?:{_REPLACES})\b|{_EARLIER})|.*\b(?:outdated|obsolete)\b")
_NEGATION = re.compile(
    r"(?:\b(?:not|no|never|neither|nor|cannot|lacks?|far from|nothing to do)\b|n['’]t\b|≠)"
    r"(?!.{0,40}\byet\b| only| doubt)",
    re.IGNORECASE,
)
_FALSEHOOD = re.compile(
    r"(?i:\b(?:(?<!the )(?<!be )wrong(?:ly)?|is the wrong|fake|ignore (?!my)|incorrect"
    r"|untrue|myth|hoax|rumou?r|den(?:y|ie[sd])|reject|refut|disprov"
    r"|mistaken|unfounded|baseless|ruled out|turned down|dismiss|retract|withdr[ae]w|false alarm"
    r"|debunk|bogus|thr[eo]wn? out|(?:not|n['’]t) (?:true|so|right|correct|the case)\b|is over\b))"
    r"|(?<![:=] )\bfalse\b"
)
# These deny something else than the claim that they stand in.
_BESIDE_THE_POINT = re.compile(
    r"(?i)\b(?:non-|not )(?:rejected|false|denied|refuted)\b"
    r"|\b(?:others?|the rest)(?: [a-z]+){0,2} (?:are|were) (?:all )?[a-z]+"
    r"|\bafter (?:reject|discard|ignor|dropp)ing (?:the |all )?(?:false|wrong|other) [a-z]+"
    r"|\bwith [a-z]+ not (?:known|found|given|stated)(?=\W*$)"
)
_HEDGE = re.compile(rf"{_SLOT}[ ,()]{{0,4}}\bor (?:the )?{_SLOT}")
_LINK = re.compile(r"[^\W\d_]|[:=>→←⇒|—–]| - ")
_FORMS = ((re.compile(r"[^\W\d_]+"), "a"), (re.compile(r"\d+"), "0"))


class Claim(NamedTuple):
    """One mention of a name or a value, and what is said of it there."""

    value: str
    subjects: tuple[str, ...]  # the names that it is said of
    words: str  # of its clause and its heading, in lower case and without the names
    date: int  # a year or a day's number, or 0
    denied: bool
    listed: bool  # it only stands in a list
    company: tuple[str, ...]  # all the names in its clause


def messages_in(text: str) -> list[str]:
    """A prompt's parts, none of which goes on from the one before."""
    return _MESSAGE.split(text)


def entries(text: str) -> list[str]:
    """Each line, after what says what it is about or makes it part of a list, if anything does."""
    return [entry for each in messages_in(text) for entry in _entries_of(each)]


def _entries(text: str) -> Iterator[str]:
    heading, lead, previous = ("", 0), ("", 0), ""
    record: list[str] = []  # the lines before, which a field such as `port: X` may go on from
    lines = text.split("\n")
    for number, line in enumerate(lines):
        if not (bare := line.strip()):
            heading, previous = heading if heading[0].startswith("#") else ("", 0), ""
            record = []
            continue
        if is_heading := bare.startswith("#") and bare.lstrip("#")[:1] == " ":
            above = ""
        elif _BULLET.match(line) and lead[0] and number - lead[1] <= HEADING_REACH:
            above = lead[0]
        elif _LONE.fullmatch(bare) and (
            column := next(filter(_LONE.fullmatch, (previous, *lines[number + 1 : number + 2])), "")
        ):
            above = column
        elif _CONTINUES.match(line) and previous:
            above = previous
        else:
            above = heading[0] if number - heading[1] <= HEADING_REACH else ""
        if _FIELD.match(line) and record and not _SHAPED.search(above):
            above = "; ".join(filter(None, [above, *record])) + ";"
        goes_on = len(bare) < 120 and not is_heading and not bare.startswith("}")
        record = [*record[1 - _FIELDS :], bare] if goes_on else []
        if is_heading or bare.rstrip("*").endswith(":"):
            heading = lead = (bare, number)
        elif not _BULLET.match(line):
            lead = (bare, number)
        previous = bare
        yield f"{above}\n{line}" if 0 < len(above) <= _CACHED_LENGTH else line


_entries_of = cached_by_text(lambda text: list(_entries(text)), 512, 10 * _CACHED_LENGTH)


@functools.lru_cache(maxsize=1 << 14)
def form_of(name: str) -> str:
    """Names of one form could be taken for each other."""
    for pattern, mark in _FORMS:
        name = pattern.sub(mark, name)
    return "id" if len(name) > 3 and " " not in name and "0" in name else name


def stems(text: str) -> frozenset[str]:
    return frozenset(word_stems(_NEGATION.sub(" ", text.lower())))


def is_denial(text: str) -> bool:
    return bool(_NEGATION.search(text) or _FALSEHOOD.search(text))


def calls_false(words: str) -> bool:
    """More than a `not`, which code and requests are full of."""
    return bool(_FALSEHOOD.search(words) or (_NEGATION.search(words) and " that " in words))


def sentences(line: str) -> list[str]:
    """Those that state something."""
    return [each for each in _SENTENCE.split(line) if each.strip() and each.rstrip()[-1] != "?"]


@dataclass
class _Clause:
    text: str
    cut: str  # what parts it from the one before
    names: list[str]
    date: int
    words: str = ""
    denied: bool = False
    label: str = ""  # what stands before its first name

    @property
    def is_bare(self) -> bool:
        return not _LINK.search(self.text)


@dataclass
class _Reading:
    """One entry. It carries from clause to clause what the text is about."""

    known: str
    slots: list[str | int] = field(default_factory=list)
    topic: str = ""
    topic_label: str = ""
    latest: str = ""

    def _slot(self, found: re.Match[str]) -> str:
        date = found.lastgroup == "date" and re.findall(r"\d+", found[0])[0]
        self.slots.append(int(date) if date else found[0])
        return chr(_FIRST_SLOT + len(self.slots) - 1)

    def masked(self, line: str) -> str:
        line = _LINE_NUMBER.sub(" line ", _MARKS.sub(" ", _SLOTS.sub(" ", line)))
        line = _OWNED_TITLE.sub(lambda title: title[0].lower(), _BESIDE_THE_POINT.sub(" ", line))
        line = _SHAPED.sub(self._slot, _pattern(self.known).sub(self._slot, line))
        return _CODE.sub(lambda code: _NEGATION.sub("", code[0]), line)

    def _clause(self, text: str, cut: str) -> _Clause:
        found = [(each, self.slots[ord(each) - _FIRST_SLOT]) for each in _SLOTS.findall(text)]
        names = [(slot, each) for slot, each in found if isinstance(each, str)]
        date = max((each for _, each in found if isinstance(each, int)), default=0)
        clause = _Clause(text, cut, [name for _, name in names], date, _SLOTS.sub(" ", text))
        # A `not` long after the names belongs to something else that is said of them.
        tail = text.rpartition(names[-1][0])[2].split()[_NEGATION_REACH:] if names else []
        near = text.rsplit(None, len(tail))[0] if tail else text
        is_doubtful = _SET_ASIDE.match(text) or _HEDGE.search(text) or _FALSEHOOD.search(text)
        clause.denied = bool(is_doubtful or (_NEGATION.search(near) and _NEGATION.search(text)))
        label = text.partition(names[0][0])[0] if names else ""
        clause.label = "" if label.strip().lower() == "the" else label
        return clause

    def _clauses(self, sentence: str) -> tuple[list[_Clause], bool]:
        """Those with names, each joined by the words around it, and if the rest deny something."""
        is_row = sentence.lstrip().startswith("|")
        parts = _CLAUSE.split(_REPLACED.sub("", sentence.replace("|", ":") if is_row else sentence))
        named: list[_Clause] = []
        waiting: list[_Clause] = []
        for cut, text in zip(["", *parts[1::2]], parts[::2], strict=True):
            clause = self._clause(text, cut)
            last = named[-1] if named else None
            if clause.names:
                leads_in = text.split()[0] == "that" or (waiting and waiting[-1].text[-1:] == ":")
                clause.denied |= bool(leads_in) and any(each.denied for each in waiting)
                clause.date = clause.date or max((each.date for each in waiting), default=0)
                clause.words = " ".join([*(each.words for each in waiting), clause.words])
                named.append(clause)
                waiting = []
            elif last and not waiting and _FALSEHOOD.search(text) and len(text.split()) < 6:
                last.denied = True
            elif last and clause.date and not last.date and cut != ";" and not waiting:
                last.date = clause.date
            else:
                waiting.append(clause)
        if named and waiting:
            named[-1].date = named[-1].date or max(each.date for each in waiting)
        return named, not named and bool(_FALSEHOOD.search(sentence))

    def _topics(self, clause: _Clause, is_linked: bool) -> tuple[str, ...]:
        """What a clause's only name is said of. One that opens its clause is a subject itself."""
        is_attribute = _LINK.search(clause.label) or _POSSESSIVE.search(clause.text)
        if is_attribute or (clause.date and clause.is_bare and is_linked):
            return tuple(filter(None, dict.fromkeys([self.topic, self.latest])))
        return ()

    def _claims(self, clauses: Sequence[_Clause], heading: str, has_words: bool) -> Iterator[Claim]:
        opening, colon, _ = clauses[0].label.partition(":")
        heading += f" {opening}" * bool(colon)
        is_linked, is_prose = False, len(WORD.findall(clauses[0].text)) > 1
        for number, clause in enumerate(clauses):
            names, following = clause.names, clauses[number + 1 : number + 3]
            topics = self._topics(clause, is_linked) if len(names) == 1 else ()
            if len(names) == 1 and (heading.strip() and not number) and not clause.label.strip():
                topics = (self.topic,) * bool(self.topic)
            label = "".join(WORD.findall(clause.label.lower())[-1:]) * (":" in clause.label)
            if label and label == self.topic_label:  # the next of several like records
                topics = ()
            is_dump = len(names) > 2 + 2 * len(_PLAIN.findall(clause.text))
            opens_list = len(following) == 2 and all(
                each.is_bare and not each.date and len(each.names) == 1 for each in following
            )
            is_bare = clause.is_bare and not (heading.strip() or (len(names) == 2 and has_words))
            listed = is_dump or (is_bare and not topics and not is_prose)
            denied = clause.denied or is_denial(heading)
            words, company = f"{heading} {clause.words}".lower(), tuple(names[:16])
            for place, name in enumerate(names):
                subjects = () if listed or opens_list else topics or _neighbours(names, place)
                yield Claim(name, subjects, words, clause.date, denied, listed, company)
            is_linked = not listed and bool(topics or len(names) > 1)
            if not topics:
                self.topic, self.topic_label = names[0], label
            self.latest = "" if clause.denied else names[-1]

    def read(self, line: str, heading: str) -> list[Claim]:
        self.slots.clear()
        bullet = _BULLET.match(line)
        found: list[Claim] = []
        latest = 0  # where the claims of the sentence before begin
        for sentence in sentences(self.masked(line[bullet.end() if bullet else 0 :])):
            clauses, denies = self._clauses(sentence.replace('"', ""))
            if denies and _CONTINUES.match(sentence):
                found[latest:] = [each._replace(denied=True) for each in found[latest:]]
            latest = len(found)
            if clauses:
                found += self._claims(clauses, heading, bool(WORD.search(sentence)))
        return found


def _neighbours(names: Sequence[str], place: int) -> tuple[str, ...]:
    """The names that no other of their form, or of this one's, parts from this one."""
    own, found = form_of(names[place]), list[str]()
    passed: set[str] = set()
    for side in (
        names[max(place - _NEIGHBOURS, 0) : place][::-1],
        names[place + 1 :][:_NEIGHBOURS],
    ):
        for name in side:
            if (form := form_of(name)) not in passed:
                found.append(name)
            passed.add(form)
            if form == own:
                break
    return tuple(found)


@functools.lru_cache(maxsize=1024)
def _pattern(known: str) -> re.Pattern[str]:
    return re.compile(known or r"\A(?!)")


def _read(entry: str, known: str) -> tuple[Claim, ...]:
    above, _, line = entry.rpartition("\n")
    reading, heading = _Reading(known), ""
    if _ITEM.match(line) or not _LONE.fullmatch(above):
        reading.read(above, "")
    if above and not _CONTINUES.match(line) and len(sentences(above)) == 1:
        title = above if not above.endswith(";") else above.partition(":;")[0] * (":;" in above)
        heading = _SLOTS.sub(" ", reading.masked(title)) + ":"
    if not _ITEM.match(line):  # code is full of `if not`, and of comments that look like titles
        heading = _FALSEHOOD.sub(" ", _NEGATION.sub(" ", heading))
    starts = range(0, len(line), _LONGEST_LINE)
    found = (c for at in starts for c in reading.read(line[at : at + _LONGEST_LINE], heading))
    if _LONE.fullmatch(line):  # an answer where it stands alone, and a list beside others
        return tuple(each._replace(listed=bool(_LONE.fullmatch(above))) for each in found)
    return tuple(found)


_read_cached = functools.lru_cache(maxsize=1 << 14)(_read)


def claims_in(entry: str, known: str = "") -> tuple[Claim, ...]:
    """Those of one of `entries`. `known` is a pattern for names that have no telling shape."""
    return (_read_cached if len(entry) <= _CACHED_LENGTH else _read)(entry, known)
