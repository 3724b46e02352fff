"""How an agent went about an episode, apart from how well it did.

See docs/reference/scaffolds.md.
"""

import re
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from typing import Any

from memgym_envs.harness.replay.recorded_episodes import as_recorded_episode
from memgym_envs.memory_spaces.actions import Call, calls_in, checked_action, world_text
from memgym_envs.memory_spaces.files import NO_MATCH, clean_path, split_lines
from memgym_envs.memory_spaces.messages import Message, text_of, tokens_shown
from memgym_envs.memory_spaces.operations import Operation, Refused
from memgym_envs.memory_spaces.protocols import Info
from memgym_envs.memory_spaces.tokens import token_counter

_EMPTY_SEARCH = re.compile(rf"(?m)^search(?: failed: |: {NO_MATCH})")
_WRITTEN = {"append": "text", "insert": "insert_text", "upsert": "text", "create": "file_text"}
_REFUSED_WRITE = re.compile(rf"(?m)^(?:{'|'.join(_WRITTEN)}|str_replace) failed: ")


class Behaviour:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._earlier: deque[tuple[str, str]] = deque([("", "")] * 2, maxlen=2)
        self._move = [0, 0]

    def add(
        self,
        calls: Sequence[Call],
        step: Sequence[Message],
        info: Info,
        prompt_tokens: int,
        files: Mapping[str, str],
    ) -> None:
        """One step, with the prompt's size and the memory files as they were before it."""
        answers = [text_of(message) for message in step if message["role"] != "assistant"]
        answered = "\n".join(answers)
        self._counts["tokens"] += prompt_tokens
        self._counts["refused"] += len(_REFUSED_WRITE.findall(answered))
        for operation in (call["memory"] for call in calls if "memory" in call):
            self._add_operation(operation, files)
        if searches := sum(call.get("memory", {}).get("op") == "search" for call in calls):
            empty = len(_EMPTY_SEARCH.findall(answered))
            self._counts.update(searches=searches, empty=min(empty, searches))
        if commands := [call["task"] for call in calls if "task" in call]:
            self._add_task_step("\n".join(commands), "\n".join(map(world_text, answers)), info)

    def _add_task_step(self, command: str, observed: str, info: Info) -> None:
        is_stuck = info.get("stuck", observed == self._earlier[1][1])
        if "move" in info:
            move = [0, 0] if is_stuck else list(info["move"])
            undoes, self._move = any(move) and move == [-each for each in self._move], move
        else:
            undoes = not is_stuck and (command, observed) == self._earlier[0]
        self._counts.update(steps=1, stuck=int(is_stuck), oscillating=int(undoes))
        self._earlier.append((command, observed))

    def _add_operation(self, operation: Operation, files: Mapping[str, str]) -> None:
        if (name := operation.get("op")) not in (*_WRITTEN, "str_replace"):
            return
        try:
            held = files.get(clean_path(operation.get("path", "")), "")
        except Refused:
            held = ""
        text = operation.get(_WRITTEN.get(name, "new_str"), "")
        if name in ("create", "str_replace"):  # these stand or fall as a whole
            repeats = [text == operation.get("old_str", held)]
        else:
            key = f"{operation.get('key', '').strip()}: " * (name == "upsert")
            repeats = [f"\n{key}{line}\n" in f"\n{held}\n" for line in split_lines(text)]
        self._counts.update(writes=1, lines=len(repeats), redundant=sum(repeats))

    def figures(self) -> dict[str, float | None]:
        """None where there is nothing to divide by."""
        ratios = {
            "stuck": ("stuck", "steps"),
            "oscillating": ("oscillating", "steps"),
            "redundant_writes": ("redundant", "lines"),
            "refused_writes": ("refused", "writes"),
            "empty_searches": ("empty", "searches"),
            "writes_per_search": ("writes", "searches"),
            "tokens_per_step": ("tokens", "steps"),
        }
        counts = self._counts
        return {
            name: counts[a] / counts[b] if counts[b] else None for name, (a, b) in ratios.items()
        }


def behaviour(episode: Any) -> dict[str, float | None]:
    """Measure how an agent behaved in a recorded episode, such as how often it was stuck.

    Args:
        episode: A `Trajectory`, a recording's path, or an item of `read_episodes`.

    Returns:
        A dict with the keys `stuck`, `oscillating`, `redundant_writes`, `refused_writes`,
        `empty_searches`, `writes_per_search` and `tokens_per_step`. A figure that does not apply is
        None.
    """
    script, tally = as_recorded_episode(episode), Behaviour()
    if recording := script.recording:
        moments = recording.shared_moments()
        for record, step, before in zip(recording.steps, script.steps[1:], moments, strict=False):
            calls = calls_in(checked_action(record["action"]))
            tally.add(calls, step, record["info"], tokens_shown(before.messages), before.files)
        return tally.figures()
    for step, frame in zip(script.steps[1:], script.as_recorded(token_counter()), strict=False):
        tally.add([{"task": text_of(step[0])}] if step else [], step, {}, frame.tokens, {})
    return tally.figures()
