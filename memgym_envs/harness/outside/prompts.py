"""Which of an agent's requests is its context, and what left that since the one before."""

import json
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from memgym_envs.harness.logs.request_logs import LoggedRequest, conversations
from memgym_envs.harness.outside.meter import ModelCall
from memgym_envs.harness.replay.recorded_episodes import RecordedEpisode
from memgym_envs.memory_spaces.context import Context, make_block
from memgym_envs.memory_spaces.events import Event, EventKind
from memgym_envs.memory_spaces.messages import Message, text_of
from memgym_envs.memory_spaces.tokens import Count


class PromptChange(NamedTuple):
    turn: list[Message]  # the reply and its answers, as the agent keeps them
    before: Context
    after: Context
    event: Event | None


def as_context(messages: list[Message], count: Count) -> Context:
    block = make_block("task", 0, 0, messages, count)
    return Context((block,), block.tokens)


def _turn_between(earlier: ModelCall, call: ModelCall, name: str | None) -> list[Message]:
    """Nothing if they are not one conversation. Under a `name` they are taken to be."""
    first = LoggedRequest(earlier.own, [earlier.reply.message], name, None, ())
    found = conversations([first, first._replace(prompt=call.own, response=[])])
    is_next = len(found) == 1 and len(found[0].prompts) == 2
    return [dict(each) for each in found[0].steps[1]] if is_next else []


def acting_call(
    calls: Sequence[ModelCall], action: str, earlier: ModelCall | None
) -> ModelCall | None:
    """The one whose reply became the action. The others wrote summaries, notes or the like.

    None if it is still the `earlier` one, as for the second of two tool calls in one reply.
    """
    words = action.strip()
    forms = words, *(json.dumps(words, ensure_ascii=each)[1:-1] for each in (True, False))

    def likelihood(call: ModelCall) -> tuple[bool, bool, bool]:
        said = text_of(call.reply.message).strip()
        goes_on = bool(earlier and call is not earlier and _turn_between(earlier, call, None))
        return said == words, any(each in said for each in forms), goes_on

    best = max((each for each in reversed(calls) if each.own), key=likelihood, default=None)
    if best and earlier and not any(likelihood(best)) and any(likelihood(earlier)):
        return None
    return best


def _shared(old: list[Message], new: list[Message]) -> list[Message]:
    """The new messages, as the old objects where they stayed."""
    if new[: len(old)] == old:
        return old + new[len(old) :]
    shared = new[:]
    matcher = SequenceMatcher(None, list(map(repr, old)), list(map(repr, new)), autojunk=False)
    for was, now, size in matcher.get_matching_blocks():
        shared[now : now + size] = old[was : was + size]
    return shared


def _compared(
    earlier: list[Message], turn: list[Message], prompt: list[Message], count: Count
) -> tuple[list[Message], list[Message]]:
    """The prompt, and what it lost, as `replay` finds that in a log."""
    prompt = _shared(earlier + turn, prompt)
    episode = RecordedEpisode("", "", "", steps=[earlier, turn], sent=[earlier, prompt])
    _, frame = episode.as_recorded(count)
    return prompt, [message for loss in frame.losses for message in loss.lost]


def prompt_change(
    earlier: ModelCall, call: ModelCall, answers: Sequence[str], step: int, count: Count
) -> PromptChange:
    """`answers` are what the world has said since the `earlier` call."""
    said = ({"role": "user", "content": each} for each in answers)
    if len(turn := _turn_between(earlier, call, "agent")) < 2:  # it did not keep the answers
        turn = [earlier.reply.message, *said]
    shown, lost = _compared(earlier.shown, turn, call.shown, count)
    before, after = as_context(earlier.shown + turn, count), as_context(shown, count)
    if not lost:
        return PromptChange(turn, before, after, None)

    own, dropped = _compared(earlier.own, turn, call.own, count)
    had, kept = set(map(id, earlier.own + turn)), set(map(id, shown))
    summary = "\n".join(text_of(each) for each in own if id(each) not in had)
    forgotten = [index for index, each in enumerate(before.messages) if id(each) not in kept]
    overflow: EventKind = "cut" if forgotten[-1] >= len(earlier.shown) else "evict"
    event = Event(
        step=step,
        cause="strategy" if dropped else "overflow",
        kind="condense" if dropped else overflow,
        forgotten=forgotten,
        summary=summary if dropped else "",
        offset=forgotten[0],
        tokens_before=before.tokens + call.tool_tokens,
        tokens_after=after.tokens + call.tool_tokens,
        tokens_removed=sum(before.blocks[0].sizes[index] for index in forgotten),
    )
    return PromptChange(turn, before, after, event)
