"""Gives any embedded reasoner a scaffold's files, by copying key sentences into them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, cast

from memgym_envs.agents.player import file_lines_in
from memgym_envs.memory_spaces.actions import CUE, without_cue, world_text
from memgym_envs.memory_spaces.messages import Message, is_recall, without_status
from memgym_envs.memory_spaces.operations import Operation
from memgym_envs.memory_spaces.protocols import Observation, Reasoner
from memgym_envs.memory_spaces.strategies.extraction import choose, statements, words
from memgym_envs.wrappers.base import Core, Env

TOPIC = "seen"
NOTE_TOKENS, TAIL_LINES = 100, 20


def folded(obs: Observation) -> Observation:
    """The same text as programs expect it: the world's steps, and then all lines of files."""
    messages: Sequence[Message] = obs["messages"]
    history = [each for each in messages[2:] if not is_recall(each)]
    kept, lines = list(messages[:2]), []
    for reply, answer in zip(history[::2], history[1::2], strict=False):
        lines += file_lines_in("user", answer["content"])
        cue = CUE.search(without_status(answer["content"]))
        if cue and (cue[1], cue[2]) != ("LOG", "1"):
            lines += file_lines_in("assistant", reply["content"])
        else:
            mark, said = answer["content"].partition("\n")[0], world_text(answer["content"])
            kept += [reply, answer | {"content": f"{mark}\n{without_cue(said)}"}]
    lines += [without_status(m["content"]).partition("\n")[2] for m in messages if is_recall(m)]
    recall = [{"role": "user", "content": "\n".join(["[recalled from files]", *lines])}]
    return obs | {"messages": kept + recall * bool(lines)}


class Scribe:
    """Notes an observation's key sentences, and reads the end of their file if it is not shown."""

    def __init__(self, reasoner: Reasoner, env: Env) -> None:
        self._reasoner, self.name = reasoner, getattr(reasoner, "name", type(reasoner).__name__)
        self._rules = env.get_wrapper_attr("scaffold").memory
        self._file = self._rules.file_for(TOPIC)
        self._count = cast(Core, env.unwrapped).memory.count

    def __call__(self, obs: Observation) -> dict[str, Any]:
        obs = folded(obs)
        action = self.command(obs)
        if not isinstance(action, str):  # it looks into the track's own files
            return dict(action)
        return {"memory": self.writes(obs) + self.reads(obs), "task": action}

    def writes(self, obs: Observation) -> list[Operation]:
        by_kind = defaultdict(list)
        for message in obs["messages"][2:]:
            by_kind["recall" if is_recall(message) else message["role"]].append(message["content"])
        if not (self._file and by_kind["user"]):
            return []
        said, task = statements(by_kind["user"][-1]), obs["messages"][1]["content"]
        if self._rules.skip_known:
            said = [each for each in said if not any(each in text for text in by_kind["recall"])]
        lines, path = choose(said, task, NOTE_TOKENS, self._count), self._file.path
        if self._file.write == "upsert":
            keys = (" ".join(words(line)[:3]) or TOPIC for line in lines)
            pairs = zip(keys, lines, strict=True)
            return [{"op": "upsert", "path": path, "key": key, "text": line} for key, line in pairs]
        return [{"op": "append", "path": path, "text": "\n".join(lines)}] if lines else []

    def reads(self, obs: Observation) -> list[Operation]:
        if not self._file or self._file.show or "tail" not in self._rules.operations:
            return []
        is_there = any(each["path"] == self._file.path for each in obs["memory"]["files"])
        return [{"op": "tail", "path": self._file.path, "lines": TAIL_LINES}] if is_there else []

    def command(self, obs: Observation) -> str | Mapping[str, Any]:
        return self._reasoner(obs)
