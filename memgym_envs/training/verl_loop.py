"""An agent loop for verl, which gives one output for each segment.

See docs/reference/other-trainers.md.
"""

import time
import uuid
import zlib
from collections.abc import Mapping
from typing import Any

from omegaconf import OmegaConf
from verl.experimental.agent_loop.agent_loop import AgentLoopBase, AgentLoopMetrics, AgentLoopOutput

from memgym_envs.memory_spaces.messages import Message
from memgym_envs.memory_spaces.model import Reply
from memgym_envs.training.adapters.episode import play_async, ready
from memgym_envs.training.advantages import WHY_NOT_TO_DIVIDE
from memgym_envs.training.rollouts import Completion, segments
from memgym_envs.training.text_env import SHAPING_ARGUMENTS, Setup, Start
from memgym_envs.training.tokenization import Dialogue


def _plain(config: Any) -> dict[str, Any]:
    found: Any = OmegaConf.to_container(config) if OmegaConf.is_config(config) else config
    return dict(found or {})


class MemGymLoop(AgentLoopBase):  # type: ignore[misc]
    """An agent loop for verl, which plays an episode and gives verl one output for each segment.

    Name it as the `_target_` in verl's configuration of agent loops. A row's `extra_info` may give
    the `task_id`, the `difficulty` and the `seed`, which is by default its `index`.

    Args:
        env: A registered id.
        options: Arguments of `gym.make`.
        seat: The policy's job, as in `Setup`.
        scorer: The MEMRM scorer that shapes the reward, or None for the task's reward alone.
        max_tokens: The most tokens in a reply.
        **others: The other arguments of `MemRMReward`, and verl's own.
    """

    def __init__(
        self,
        *arguments: Any,
        env: str,
        options: Mapping[str, Any] | None = None,
        seat: str = "both",
        scorer: str | None = None,
        max_tokens: int = 256,
        **others: Any,
    ) -> None:
        shaping = {name: others.pop(name) for name in SHAPING_ARGUMENTS if name in others}
        super().__init__(*arguments, **others)
        if OmegaConf.select(self.config, "algorithm.adv_estimator") != "grpo":
            raise ValueError(
                "Set algorithm.adv_estimator=grpo: the others take each segment for an episode."
            )
        divides = OmegaConf.select(self.config, "algorithm.norm_adv_by_std_in_grpo", default=True)
        if scorer and divides:
            raise ValueError(f"Set algorithm.norm_adv_by_std_in_grpo=False. {WHY_NOT_TO_DIVIDE}")
        self._setup = ready(Setup(env, _plain(options), seat, scorer, **shaping))
        self._max_tokens = min(max_tokens, self.rollout_config.response_length)

    async def run(self, sampling_params: dict[str, Any], **row: Any) -> list[Any]:
        template = _plain(self.apply_chat_template_kwargs)
        dialogue, began = Dialogue(uuid.uuid4().hex, self.tokenizer, template), time.monotonic()
        waited, versions = await self._play(dialogue, _start_of(row), sampling_params)
        rollout, elsewhere = dialogue.rollout, time.monotonic() - began - waited
        if rollout.reward is None:  # verl leaves an episode with no output out of its group
            return []
        figures = {"reward_extra_info": {"task_reward": rollout.task_reward}}
        return [
            AgentLoopOutput(
                prompt_ids=each.prompt_ids,
                response_ids=each.completion_ids,
                response_mask=each.loss_mask,
                response_logprobs=each.logprobs if rollout.samples[0].logprobs else None,
                reward_score=each.reward,
                num_turns=2 * len(rollout.samples),
                metrics=AgentLoopMetrics(generate_sequences=waited, tool_calls=elsewhere),
                extra_fields=versions | figures,
            )
            for each in segments(rollout, self.rollout_config.response_length)
        ]

    async def _play(
        self, dialogue: Dialogue, start: Start, sampling: dict[str, Any]
    ) -> tuple[float, dict[str, Any]]:
        """The seconds spent waiting for the model, and which of its versions played."""
        waited, versions = 0.0, dict[str, Any]()

        async def answer(messages: list[Message]) -> Reply:
            nonlocal waited, versions
            prompt, began = dialogue.prompt(messages), time.monotonic()
            if len(prompt) > (limit := self.rollout_config.prompt_length):
                raise ValueError(
                    f"A prompt has {len(prompt)} tokens, and data.max_prompt_length is "
                    f"{limit}. Raise that above the budget."
                )
            sampled = await self.server_manager.generate(
                request_id=dialogue.rollout.episode_id,
                prompt_ids=prompt,
                sampling_params=sampling | {"max_tokens": self._max_tokens},
            )
            waited += time.monotonic() - began
            first = {k: v for k, v in versions.items() if k == "min_global_steps"}
            versions = dict(sampled.extra_fields) | first
            return dialogue.reply(Completion(sampled.token_ids, sampled.log_probs))

        await play_async(self._setup, start, answer, dialogue.hear)
        return waited, versions


def _start_of(row: Mapping[str, Any]) -> Start:
    """The same for every member of a group."""
    given = {k: v for k, v in (row.get("extra_info") or {}).items() if v is not None}
    seed = given.get("seed", given.get("index", zlib.crc32(str(row.get("uid")).encode())))
    return Start(int(seed), given.get("task_id"), given.get("difficulty"))
