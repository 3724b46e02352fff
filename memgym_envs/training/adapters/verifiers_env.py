"""A track for verifiers, whose graph of messages starts a branch wherever the context is rewritten.

Its own harnesses only append to a conversation, so ours sends the whole prompt on every turn.
"""

import asyncio
from collections.abc import Iterator
from dataclasses import fields
from functools import cache
from typing import Any

import openai
import verifiers.v1 as vf
from pydantic import create_model
from pydantic_config import BaseConfig
from renderers.base import load_tokenizer

from memgym_envs.memory_spaces.messages import Message, with_example_turns
from memgym_envs.memory_spaces.protocols import INFRASTRUCTURE_ENDINGS
from memgym_envs.models.backend import alternating, calls_as_text
from memgym_envs.training.adapters.episode import play_async, ready, task_ids
from memgym_envs.training.text_env import Setup, Start, TextStep

_tokenizer = cache(load_tokenizer)


# As a model, since verifiers' command line reads no dict inside a dataclass.
_FIELDS: dict[str, Any] = {each.name: (each.type, each.default) for each in fields(Setup)}
_FIELDS |= {"env": (str, ""), "options": (dict[str, Any], {})}
_SetupConfig: Any = create_model("SetupConfig", __base__=BaseConfig, **_FIELDS)


class MemGymTasksetConfig(vf.TasksetConfig):  # type: ignore[misc]
    setup: _SetupConfig = _SetupConfig()  # verifiers' command line first makes an empty config
    """The track, its options, the policy's seat and any shaping."""


class MemGymTaskData(vf.TaskData):  # type: ignore[misc]
    setup: dict[str, Any]
    seed: int


class MemGymTask(vf.Task[MemGymTaskData]):  # type: ignore[misc]
    """The harness records the rewards as they come."""


class MemGymTaskset(vf.Taskset[MemGymTask, MemGymTasksetConfig]):  # type: ignore[misc]
    def load(self) -> Iterator[MemGymTask]:
        if not (setup := dict(self.config.setup))["env"]:
            raise ValueError("Name the track with taskset.setup.env.")
        for seed, task_id in enumerate(task_ids(ready(Setup(**setup).unshaped()))):
            # verifiers wants a prompt. No model sees this one.
            data = MemGymTaskData(id=task_id, prompt=task_id, setup=setup, seed=seed)
            yield MemGymTask(data, self.config.task)


def _whole_reply(message: Message, ctx: Any, trace: Any) -> str:
    """A renderer cuts a reply at what looks like a call, and yet keeps all of its tokens in the
    next prompt. The world gets them too, or the policy would have a memory outside its budget."""
    node = trace.nodes[trace.calls[-1].node]
    if node.token_ids and not message.get("reasoning_content"):
        tokenizer = _tokenizer(ctx.client.renderer_model_name or ctx.model)
        sampled = [
            token for token, is_ours in zip(node.token_ids, node.mask, strict=True) if is_ours
        ]
        text: str = tokenizer.decode(sampled, skip_special_tokens=True).strip()
        if (content := (message["content"] or "").strip()) != text and text.startswith(content):
            return text
    return str(calls_as_text([message])[0]["content"])


class MemGymHarness(vf.Harness[vf.HarnessConfig]):  # type: ignore[misc]
    # It plays in verifiers' own process, and a track that runs commands has its own sandbox.
    EXECUTES_CODE = NEEDS_CONTAINER = False

    async def launch(
        self, ctx: Any, trace: Any, runtime: Any, endpoint: str, secret: str, _: Any, data: Any
    ) -> Any:
        earned = {"task_reward": 0.0, "memrm_reward": 0.0}

        def hear(shown: TextStep) -> None:
            """At every step, since one of verifiers' limits may end the episode."""
            for name in earned:
                earned[name] += shown.info.get(name, 0.0)
                trace.record_reward(name, earned[name])

        async def answer(messages: list[Message]) -> dict[str, Any]:
            turns: Any = alternating(with_example_turns(messages))
            reply = await client.chat.completions.create(model=ctx.model, messages=turns)
            [choice] = reply.choices
            text = _whole_reply(choice.message.model_dump(), ctx, trace)
            return {"message": text, "finish_reason": choice.finish_reason}

        setup, start = ready(Setup(**data.setup)), Start(data.seed, data.id)
        async with openai.AsyncOpenAI(base_url=endpoint, api_key=secret, timeout=None) as client:
            last = await play_async(setup, start, answer, hear)
        trace.info["end_reason"] = last.end_reason
        if last.end_reason in INFRASTRUCTURE_ENDINGS:  # trainers leave out a trace that failed
            raise vf.SandboxError(f"{last.end_reason} {last.info.get('error', '')}".strip())
        return vf.ProgramResult(exit_code=0, stdout="", stderr="")


class MemGymEnvConfig(vf.EnvConfig):  # type: ignore[misc]
    # verifiers' default would rent a machine for each episode.
    agent: vf.AgentConfig = vf.AgentConfig(runtime=vf.SubprocessConfig())


class MemGymEnv(vf.Env[MemGymEnvConfig]):  # type: ignore[misc]
    def __init__(self, config: MemGymEnvConfig) -> None:
        if not isinstance(vf.load_harness(config.agent_harnesses()["agent"]), MemGymHarness):
            raise ValueError("Leave out agent.harness: no other can follow a rewritten context.")
        if not isinstance(config.agent.runtime, vf.SubprocessConfig):
            raise ValueError("Leave out agent.runtime: episodes run in verifiers' own process.")
        if config.taskset.system_prompt:
            raise ValueError("Leave out taskset.system_prompt: the track writes the whole prompt.")
        super().__init__(config)

    async def start(self) -> None:
        setup = Setup(**dict(self.config.taskset.setup))
        await asyncio.to_thread(lambda: task_ids(ready(setup)))

    async def run(self, task: MemGymTask, agents: Any) -> None:
        await agents.agent.run(task)
