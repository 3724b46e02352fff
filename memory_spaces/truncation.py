"""Shortening a step that cannot fit, with a visible mark."""

import json
import re

from memgym_envs.memory_spaces.context import Block
from memgym_envs.memory_spaces.messages import Message, without_status
from memgym_envs.memory_spaces.operations import Result
from memgym_envs.memory_spaces.tokens import CALL_TOKENS, MESSAGE_TOKENS, Count

CUT_MARK = "[... cut to fit the budget ...]"
_HEADING = re.compile(r"\[(?:step|summary of steps?) [\d-]{1,25}\]\n")


def _head(text: str, length: int) -> str:
    """Up to the end of a line or a word, if one is near: half of a value would read as another."""
    if length >= len(text):
        return text
    ends = (text.rfind(gap, length * 3 // 4, length + 1) for gap in "\n ")
    return text[: next((end for end in ends if end >= 0), length)]


def cut_text(text: str, limit: int, count: Count) -> str:
    """Keep the start and the end, where commands and their verdicts are."""
    keep = min(len(text), 32 * max(limit, 0))
    if keep == len(text) and count(text) <= limit:
        return text
    start, mark, end = text.partition(f"\n{CUT_MARK}\n")  # an earlier cut only widens
    end = end if mark else text
    while True:
        short = f"{_head(start, keep - keep // 2)}\n{CUT_MARK}\n{_head(end[::-1], keep // 2)[::-1]}"
        if (tokens := count(short)) <= limit or keep == 0:
            return short
        keep = int(keep * min(0.95, max(limit, 0) / tokens))


def _cut_message(message: Message, limit: int, count: Count) -> Message:
    limit -= MESSAGE_TOKENS
    if not (calls := message.get("tool_calls")):
        text = without_status(message["content"])
        mark = heading[0] if (heading := _HEADING.match(text)) else ""
        text = text.removeprefix(mark)
        return {**message, "content": mark + cut_text(text, limit - count(mark), count)}
    share = limit // (len(calls) + 1)
    kept = []
    for call in calls:
        function = call["function"]
        if CALL_TOKENS + count(f"\n{function['name']} {function['arguments']}") > share:
            function = {**function, "arguments": json.dumps({"cut": CUT_MARK})}  # still JSON
        kept.append({**call, "function": function})
    return {**message, "content": cut_text(message["content"], share, count), "tool_calls": kept}


def _share_out(block: Block, room: int, count: Count) -> Block:
    """Short messages stay whole, and the long ones share what they leave."""
    messages = list(block.messages)
    order = sorted(range(len(messages)), key=block.sizes.__getitem__)
    for done, index in enumerate(order):
        share = room // (len(order) - done)
        if block.sizes[index] > share:
            messages[index] = _cut_message(messages[index], share, count)
        room -= min(block.sizes[index], share)
    return block.rewritten(messages, count)


def cut_step(block: Block, room: int, count: Count) -> Block:
    if (short := _share_out(block, room, count)).tokens <= room:
        return short
    # Too many tool calls for each to keep a result. As plain text, none is left without one.
    plain = [
        {"role": "assistant", "content": block.action},
        {"role": "user", "content": block.observation},
    ]
    return _share_out(block.rewritten(plain, count), room, count)


def cut_answers(block: Block, room: int, count: Count, least: int) -> Block | None:
    """With the reply as it was sent. None if the answers would keep under `least` tokens."""
    replies = int(block.messages[0]["role"] == "assistant")
    if (left := room - sum(block.sizes[:replies])) < least:
        return None
    answers = _share_out(block.rewritten(block.messages[replies:], count), left, count)
    if answers.tokens > left:
        return None
    sizes = block.sizes[:replies] + answers.sizes
    messages = block.messages[:replies] + answers.messages
    return block._replace(messages=messages, sizes=sizes, tokens=sum(sizes))


def visible_results(results: list[Result], shown: str) -> list[Result]:
    """Without the texts that the prompt lacks: the data must not be a way around the budget."""
    visible, position = [], 0
    for result in results:
        if (found := shown.find(result["text"], position)) >= 0:
            position = found + len(result["text"])
        visible.append(result if found >= 0 else result | {"text": CUT_MARK})
    return visible
