"""The loop that plays an episode, and what it measures."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, cast

import gymnasium as gym

from memgym_envs.env import MemoryEnv
from memgym_envs.harness.metrics.behaviour import Behaviour
from memgym_envs.harness.metrics.failure_attribution import Attribution
from memgym_envs.harness.metrics.in_view import InView
from memgym_envs.harness.metrics.refusals import Refusals
from memgym_envs.memory_spaces.actions import calls_in, checked_action
from memgym_envs.memory_spaces.hooks import Hooks
from memgym_envs.memory_spaces.protocols import (
    INFRASTRUCTURE_ENDINGS,
    Info,
    Observation,
    Reasoner,
    Transition,
)
from memgym_envs.memory_spaces.strategies.base import stored_by
from memgym_envs.memory_spaces.strategies.reporting import report_of
from memgym_envs.wrappers.fixed_reasoner import decide

ActionTrace = Sequence[Sequence[Any]]  # for each step, the prompt's digest and the action


def bare(env: gym.Env[Any, Any]) -> MemoryEnv:
    return cast(MemoryEnv, env.unwrapped)


class SharedPrefix:
    """Takes another episode's actions for as long as the prompts are the same as its were."""

    def __init__(self, reasoner: Reasoner, parent: ActionTrace) -> None:
        self._reasoner, self._parent = reasoner, parent
        self.trace: list[Sequence[Any]] = []
        self.shared_steps = 0

    def __call__(self, obs: Observation) -> str | Mapping[str, Any]:
        prompt = json.dumps(obs["messages"], sort_keys=True)
        digest = hashlib.sha256(prompt.encode()).hexdigest()[:20]
        step = len(self.trace)
        if step == self.shared_steps < len(self._parent) and self._parent[step][0] == digest:
            self.shared_steps += 1
            self.trace.append(self._parent[step])
        else:
            self.trace.append([digest, self._reasoner(obs)])
        return cast(str | Mapping[str, Any], self.trace[-1][1])


def play(
    env: gym.Env[Any, Any],
    reasoner: Reasoner,
    obs: Observation,
    info: Info,
    in_view: bool = False,
) -> Info:
    """Play to the end from here, and return the episode's figures."""
    core, refusals, behaviour = bare(env), Refusals(), Behaviour()
    score, tokens, events = 0.0, 0, []
    prompts = InView()
    attribution, turns = Attribution(core), list[Transition]()
    with core.hooked(Hooks(watch=attribution), Hooks(watch=turns.append)):
        while not info["end_reason"]:
            tokens += (prompt_tokens := int(obs["budget"][0]))
            files = {path: file.text for path, file in core.memory.files.items()}
            if in_view:
                prompts.see(core.memory.state.as_messages())
            action = decide(reasoner, obs)
            turns.clear()  # a fixed reasoner takes one of its own
            obs, _, _, _, info = env.step({"task": action} if isinstance(action, str) else action)
            for turn in turns:
                calls = calls_in(checked_action(turn.action))
                behaviour.add(calls, turn.whole, info, prompt_tokens * (turn is turns[0]), files)
            refusals.add(core.memory.strategy_results)
            score += info["task_reward"]
            events += [event.get("p_safe") for event in info["condensations"]]

    is_lost = info["end_reason"] in INFRASTRUCTURE_ENDINGS
    answer = turns[-1].whole[-1]["content"].partition("\n")[2] if turns else ""
    return {
        "score": score,
        "end_reason": info["end_reason"],
        "error": str(core.memory.failure or answer)[:500] if is_lost else "",
        "steps": info["step"],
        "tokens": tokens,
        "events": len(events),
        "p_safe": [p_safe for p_safe in events if p_safe is not None],
        **({"in_view": prompts.score()} if in_view else {}),
        **({"failures": None} if is_lost else attribution.figures(score, info["task_reward"])),
        "figures": {} if is_lost else {**core.track.figures(), **behaviour.figures()},
        "index_tokens": core.memory.count(stored_by(core.memory.strategy)),
        **({} if core.track.submission is None else {"submission": core.track.submission}),
        **refusals.figures(),
        **report_of(core.memory.strategy),
    }
