"""The reader of DR and CodeQA. It keeps no state, and knows only the prompt and the language."""

from collections.abc import Sequence

from memgym_envs.memory_spaces.messages import Message, text_of
from memgym_envs.memory_spaces.protocols import Observation
from memgym_envs.tracks.synthetic.instances import Prompt, read_prompt
from memgym_envs.tracks.synthetic.language import Relation
from memgym_envs.tracks.synthetic.solving import (
    Chain,
    combine,
    follow,
    read_question,
    readings,
)
from memgym_envs.tracks.synthetic.track import SyntheticTrack


class Reader:
    """Opens every page. When a fact is due, it thinks aloud once for each hop, then commits.

    A thought names what is wanted, which gives a retriever a clean query, and repeats the links
    found so far, since the next recall will replace them. It never rehearses while reading: that
    would be memory, which is the strategy's job. Where the trail breaks, it guesses.
    """

    name = "reader"

    def __init__(self, track: SyntheticTrack) -> None:
        self._language = track.generator.language

    def __call__(self, obs: Observation) -> str:
        messages = obs["messages"]
        if (prompt := _newest_prompt(messages)) is None:
            return "think"  # the reply repeats the prompt
        if prompt.command == "open":
            return "open"
        task = read_prompt(text_of(messages[1]))
        chains = read_question(self._language, prompt.question or (task.question if task else ""))
        if not (due := _due(chains, prompt)):
            return "answer unknown"
        if not due[0].relations:
            return f"search {due[0].start}"

        text = "\n".join(map(text_of, messages[1:]))
        trails = [follow(self._language, chain, text) for chain in due]
        wanted = [
            (relation, links[hop - 1].value if hop else chain.start)
            for chain, links in zip(due, trails, strict=True)
            for hop, relation in enumerate(chain.relations[: len(links) + 1])
        ]
        if prompt.pauses < len(wanted):
            relation, subject = wanted[prompt.pauses]
            found = [link.sentence for links in trails for link in links]
            return "\n".join([f"think What is the {relation.noun} of {subject}?", *found])
        ends = [
            links[-1].value
            if len(links) == len(chain.relations)
            else self._guess(chain.relations[-1], text, prompt.searches)
            for chain, links in zip(due, trails, strict=True)
        ]
        return f"{prompt.command} {combine(ends) or 'unknown'}"

    def _guess(self, relation: Relation, text: str, spent: Sequence[str]) -> str:
        claimed = [each for each in readings(self._language, relation, text) if not each.denied]
        named = (
            m[0] for m in self._language.names.finditer(text) if m.lastgroup == relation.target
        )
        candidates = [*named, *(each.value for each in claimed)]
        return next((name for name in reversed(candidates) if name not in spent), "")


def _newest_prompt(messages: Sequence[Message]) -> Prompt | None:
    """From a step, since a summary or a recall may hold old prompts."""
    for message in reversed(messages[1:]):
        text = text_of(message)
        is_step = message["role"] != "assistant" and text.startswith("[step ")
        if is_step and (prompt := read_prompt(text)):
            return prompt
    return None


def _due(chains: Sequence[Chain], prompt: Prompt) -> list[Chain]:
    """What is left to work out for this command. Each search made has settled one hop."""
    if not prompt.searches and prompt.command == "answer":
        return list(chains)
    ends, searches = [], prompt.searches
    for start, relations in chains:
        made, searches = searches[: len(relations)], searches[len(relations) :]
        if not made:
            return [Chain(start, ())]
        ends.append(Chain(made[-1], (relations[len(made) - 1],)))
        if len(made) < len(relations):
            return ends[-1:]
    return ends
