"""The reader of DR and CodeQA. It keeps no state, and knows only the prompt and the language."""

import functools
import re
from collections.abc import Iterator, Sequence

from memgym_envs.agents.notes import Finding, last_searches
from memgym_envs.memory_spaces.files import NO_MATCH
from memgym_envs.memory_spaces.messages import Message, text_of, without_status
from memgym_envs.memory_spaces.protocols import Observation
from memgym_envs.tracks.codeqa.repository import HEADING
from memgym_envs.tracks.synthetic.announcement import Announced, read_announcement
from memgym_envs.tracks.synthetic.instances import Cue, read_prompt
from memgym_envs.tracks.synthetic.language import QaLanguage, Relation
from memgym_envs.tracks.synthetic.notes import noted
from memgym_envs.tracks.synthetic.solving import (
    HopChain,
    Reading,
    combine,
    follow,
    read_question,
    readings,
)
from memgym_envs.tracks.synthetic.track import MAX_PAUSES, SyntheticTrack

_STEP_MARK = re.compile(r"\A\[step \d+\]\n")
_PAUSE = re.compile(r"(?m)^\[Pause (\d+) of")
_SEARCHED = re.compile(r"(?m)^\[\d+ pages for ([^.\n]+)\.")
_THOUGHTS = MAX_PAUSES - 2  # two are spare, to ask for a prompt that was forgotten
_MATCH_PLACE = re.compile(r"(?m)^(?:search: )?\S+:\d+: ")
_OPERATION = re.compile(r'(?m)^\{"op": .*')
_RECENT_MESSAGES = 6  # what is older may be evicted by the next page

_Found = tuple[Relation, Reading]


class Reader:
    """The embedded reasoner of DR and CodeQA. Call it with an observation to get a command.

    It opens every page. When a question is due, it thinks aloud about each link in the chain of
    facts, and then answers. Each thought tries one wording of the fact, which gives a retriever a
    clean query, and notes the links found so far, since the next recall will replace them.

    It never repeats facts while it reads, because remembering is the strategy's job. Where a link
    is missing, it guesses.

    Args:
        track: The environment's track, as `env.unwrapped.track`.
    """

    name = "reader"

    def __init__(self, track: SyntheticTrack) -> None:
        self._language = track.generator.language
        self._all = Announced(tuple(self._language.relations.values()), ())

    def __call__(self, obs: Observation) -> str:
        messages = obs["messages"]
        prompt, pauses = _newest_prompt(messages)
        if prompt is None:
            return "repeat"  # like any unknown command, it brings the prompt back
        if prompt.command == "open":
            return "open"
        if not (due := _due(self._asked(messages, prompt), prompt)):
            return "answer unknown"
        if not due[0].relations:
            return f"search {due[0].start}"

        text = "\n".join(_texts(messages))
        trails = [follow(self._language, chain, text, noted) for chain in due]
        thoughts = list(_thoughts(due, trails))
        has_looked_up = set(_lookups(due, trails)) <= set(last_searches(messages))
        if pauses < len(thoughts) and not has_looked_up:
            notes = [
                self._note(relation, link)
                for chain, links in zip(due, trails, strict=True)
                for relation, link in zip(chain.relations, links, strict=False)
            ]
            return "\n".join([f"think {thoughts[pauses]}", *notes])
        ends = [
            links[-1].value
            if len(links) == len(chain.relations)
            else self._guess(chain.relations[-1], text, prompt.searches)
            for chain, links in zip(due, trails, strict=True)
        ]
        return f"{prompt.command} {combine(ends) or 'unknown'}"

    def notes(self, obs: Observation) -> list[str]:
        """What it would write down of the newest page."""
        texts, language = _texts(obs["messages"]), self._language
        searched = [name for text in texts for name in _SEARCHED.findall(text)][-1:]
        page = _STEP_MARK.sub("", without_status(texts[-1]))
        claims = [each for name in searched for each in _standing(language, page, self._all, name)]
        claims += _standing(language, page, self._scope(texts[0]))
        return [self._note(*each) for each in claims]

    def findings(self, obs: Observation) -> list[Finding]:
        """The latest claim on each matter that a question may need. They have no key, since an
        older claim that is read later must not replace a newer one in a file."""
        messages, language = obs["messages"], self._language
        texts = [_OPERATION.sub("", text) for text in _texts(messages)]
        scope, latest = self._scope(texts[0]), dict[tuple[str, str], _Found]()
        trail = self._on_trail(messages, "\n".join(texts))
        # A reply's oldest findings come last. Those are kept longest, to meet their other links.
        found = (
            each
            for text in texts[1:]
            for each in sorted(
                _standing(language, text, scope), key=lambda each: -text.find(each[1].sentence)
            )
        )
        for relation, claim in (*found, *trail):
            matter = claim.subject, relation.noun
            if matter not in latest or claim.date > latest[matter][1].date:
                latest[matter] = relation, claim
        subjects = {claim.subject for _, claim in latest.values()}
        values = {claim.value for _, claim in latest.values()}
        on_trail = {claim.subject for _, claim in trail}

        def worth(each: _Found) -> tuple[bool, ...]:
            relation, claim = each
            is_on_code = "function" in (relation.source, relation.target)
            is_joined = claim.value in subjects or claim.subject in values
            return claim.subject in on_trail, is_on_code, is_joined

        newest_first = reversed(latest.values())
        notes = (self._note(*each) for each in sorted(newest_first, key=worth))
        return [Finding("", note) for note in dict.fromkeys(notes)]

    def queries(self, obs: Observation) -> list[str]:
        """The names on the trail: when a fact is due, and before it forgets what it is after."""
        messages = obs["messages"]
        if (prompt := _newest_prompt(messages)[0]) is None:
            return []
        chains = self._asked(messages, prompt)
        if prompt.command != "open":
            chains = [chain for chain in _due(chains, prompt) if chain.relations]
        elif not last_searches(messages) and any(
            _SEARCHED.search(text) or _MATCH_PLACE.search(text) or NO_MATCH in text
            for text in map(text_of, messages[-_RECENT_MESSAGES:])
        ):
            return []
        text = "\n".join(_texts(messages))
        return _lookups(chains, [follow(self._language, chain, text, noted) for chain in chains])

    def _asked(self, messages: Sequence[Message], prompt: Cue | None) -> list[HopChain]:
        """The question in the prompt, or else the task's own."""
        cues = (prompt, read_prompt(text_of(messages[1])))
        question = next((cue.question for cue in cues if cue and cue.question), "")
        return read_question(self._language, question)

    def _scope(self, statement: str) -> Announced:
        """What questions that it has yet to see may be on. Untold, that is anything."""
        told, task = read_announcement(self._language, statement), read_prompt(statement)
        return told if told.relations or (task and task.command == "search") else self._all

    def _on_trail(self, messages: Sequence[Message], text: str) -> list[_Found]:
        """The links of the question in hand, from its start or from what was searched for."""
        chains = self._asked(messages, _newest_prompt(messages)[0])
        relations = dict.fromkeys(each for chain in chains for each in chain.relations)
        chains += [HopChain(name, (r,)) for name in _SEARCHED.findall(text)[-1:] for r in relations]
        return [
            link
            for chain in chains
            for link in zip(chain.relations, follow(self._language, chain, text), strict=False)
        ]

    def _note(self, relation: Relation, link: Reading) -> str:
        if relation.read:
            return link.sentence
        date = f" ({self._language.date.format(link.date)})" if link.date else ""
        return f"{link.subject}, {relation.noun}: {link.value}{date}."

    def _guess(self, relation: Relation, text: str, spent: Sequence[str]) -> str:
        claimed = [each for each in readings(self._language, relation, text) if not each.denied]
        named = (
            m[0] for m in self._language.names.finditer(text) if m.lastgroup == relation.target
        )
        candidates = [*named, *(each.value for each in claimed)]
        return next((name for name in reversed(candidates) if name not in spent), "")


def _texts(messages: Sequence[Message]) -> list[str]:
    """From the task on, without the line numbers of a search, which would read as amounts."""
    return [_MATCH_PLACE.sub("", text_of(message)) for message in messages[1:]]


@functools.lru_cache(maxsize=1 << 12)  # a group of episodes reads the same pages
def _standing(language: QaLanguage, text: str, scope: Announced, subject: str = "") -> list[_Found]:
    """The claims that are not denied, relation by relation."""
    if scope.files:
        own, *code = text.split(HEADING)
        text = "\n".join([own, *(each for each in code if each.partition("\n")[0] in scope.files)])
    return [
        (relation, claim)
        for relation in scope.relations
        for claim in readings(language, relation, text, subject)
        if not claim.denied
    ]


def _lookups(chains: Sequence[HopChain], trails: Sequence[Sequence[Reading]]) -> list[str]:
    """For each hop whose subject is known, the text that a note on it has."""
    return [
        f"def {subject[:-1]}" if relation.read else subject
        for chain, links in zip(chains, trails, strict=True)
        for relation, subject in _hops(chain, links)
    ]


def _hops(chain: HopChain, links: Sequence[Reading]) -> Iterator[tuple[Relation, str]]:
    return zip(chain.relations, [chain.start, *(link.value for link in links)], strict=False)


def _thoughts(due: Sequence[HopChain], trails: Sequence[Sequence[Reading]]) -> Iterator[str]:
    """For each hop whose subject is known, its wordings, over as many steps as it can have."""
    steps = _THOUGHTS // sum(len(chain.relations) for chain in due)
    for chain, links in zip(due, trails, strict=True):
        for relation, subject in _hops(chain, links):
            wordings = [phrase.format(s=subject, v="what") for phrase in relation.phrases]
            wordings = wordings or [f"def {subject}"]
            for first in range(min(steps, len(wordings))):
                yield " ".join(f"{wording}?" for wording in wordings[first::steps])


def _newest_prompt(messages: Sequence[Message]) -> tuple[Cue | None, int]:
    """With the pauses taken since. Only steps count: a summary or a recall may hold old prompts."""
    pauses = 0
    for message in reversed(messages[1:]):
        text = text_of(message)
        if message["role"] == "assistant" or not text.startswith("[step "):
            continue
        pauses = max([pauses, *map(int, _PAUSE.findall(text))])
        if prompt := read_prompt(text):
            is_stale = message is messages[1] and len(messages) > 2
            return (None if is_stale else prompt), pauses
    return None, pauses


def _due(chains: Sequence[HopChain], prompt: Cue) -> list[HopChain]:
    """What is left to work out for this command. Each search made has settled one hop."""
    if not prompt.searches and prompt.command == "answer":
        return list(chains)
    ends, searches = [], prompt.searches
    for start, relations in chains:
        made, searches = searches[: len(relations)], searches[len(relations) :]
        if not made:
            return [HopChain(start, ())]
        ends.append(HopChain(made[-1], (relations[len(made) - 1],)))
        if len(made) < len(relations):
            return ends[-1:]
    return ends
