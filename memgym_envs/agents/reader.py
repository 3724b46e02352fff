"""The reader of DR and CodeQA. It keeps no state, and knows only the prompt and the language."""

import functools
import re
from collections.abc import Iterator, Sequence

from memgym_envs.memory_spaces.messages import Message, text_of, without_status
from memgym_envs.memory_spaces.protocols import Observation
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


class Reader:
    """Opens every page. When a fact is due, it thinks aloud about each hop, then commits.

    A thought tries a way to word the fact, which gives a retriever a clean query, and notes the
    links found so far, since the next recall will replace them. It never rehearses while reading:
    that would be memory, which is the strategy's job. Where the trail breaks, it guesses.
    """

    name = "reader"

    def __init__(self, track: SyntheticTrack) -> None:
        self._language = track.generator.language

    def __call__(self, obs: Observation) -> str:
        messages = obs["messages"]
        prompt, pauses = _newest_prompt(messages)
        if prompt is None:
            return "repeat"  # like any unknown command, it brings the prompt back
        if prompt.command == "open":
            return "open"
        task = read_prompt(text_of(messages[1]))
        chains = read_question(self._language, prompt.question or (task.question if task else ""))
        if not (due := _due(chains, prompt)):
            return "answer unknown"
        if not due[0].relations:
            return f"search {due[0].start}"

        text = "\n".join(map(text_of, messages[1:]))
        trails = [follow(self._language, chain, text, noted) for chain in due]
        thoughts = list(_thoughts(due, trails))
        if pauses < len(thoughts):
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
        """What it would write down of the newest page: the standing claims on what was last
        searched for, or on anything in a task without searches."""
        texts = list(map(text_of, obs["messages"][1:]))
        searched = [name for text in texts for name in _SEARCHED.findall(text)][-1:]
        if not searched and "[Next: search]" in texts[0]:
            return []
        page = _STEP_MARK.sub("", without_status(texts[-1]))
        return [self._note(*each) for each in _standing(self._language, page, *searched)]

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


@functools.lru_cache(maxsize=1 << 12)  # a group of episodes reads the same pages
def _standing(language: QaLanguage, page: str, subject: str = "") -> list[tuple[Relation, Reading]]:
    return [
        (relation, claim)
        for relation in language.relations.values()
        for claim in readings(language, relation, page, subject)
        if not claim.denied
    ]


def _thoughts(due: Sequence[HopChain], trails: Sequence[Sequence[Reading]]) -> Iterator[str]:
    """For each hop whose subject is known, its wordings, over as many steps as it can have."""
    steps = _THOUGHTS // sum(len(chain.relations) for chain in due)
    for chain, links in zip(due, trails, strict=True):
        subjects = [chain.start, *(link.value for link in links)]
        for relation, subject in zip(chain.relations, subjects, strict=False):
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
