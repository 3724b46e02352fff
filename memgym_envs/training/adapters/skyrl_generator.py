"""A generator for SkyRL's step-wise training, which gives one row for each segment."""

import asyncio
import uuid
import zlib
from collections import Counter
from dataclasses import replace
from operator import attrgetter
from statistics import fmean
from typing import Any

from skyrl.train.generators.base import GeneratorInterface

from memgym_envs.memory_spaces.messages import Message
from memgym_envs.memory_spaces.model import Reply
from memgym_envs.training.adapters.episode import play_async, ready
from memgym_envs.training.advantages import WHY_NOT_TO_DIVIDE
from memgym_envs.training.rollouts import Completion, Rollout, Segment, segments
from memgym_envs.training.text_env import Setup, Start
from memgym_envs.training.tokenization import Dialogue

_STOCK_ONLY = "Only SkyRL's own generator has that."
_REQUIRED = {
    "generator.step_wise_trajectories": (
        True,
        "Otherwise an episode is one sequence, which cannot express a rewritten context.",
    ),
    "trainer.algorithm.dynamic_sampling.type": (None, "It takes each segment for an episode."),
    "generator.chat_template.name_or_path": (None, _STOCK_ONLY),
    "generator.zero_reward_on_non_stop": (False, _STOCK_ONLY),
    "generator.apply_overlong_filtering": (False, _STOCK_ONLY),
    "generator.inference_engine.enable_return_routed_experts": (False, _STOCK_ONLY),
}


def check_config(config: Any, setup: Setup) -> None:
    for name, (value, reason) in _REQUIRED.items():
        if attrgetter(name)(config) != value:
            raise ValueError(f"Set {name}={'null' if value is None else value}. {reason}")
    algorithm = config.trainer.algorithm
    if setup.scorer and algorithm.advantage_estimator == "grpo" and algorithm.grpo_norm_by_std:
        raise ValueError(f"Set trainer.algorithm.grpo_norm_by_std=False. {WHY_NOT_TO_DIVIDE}")
    if setup.scorer and algorithm.advantage_estimator == "maxrl":
        raise ValueError(
            "Set trainer.algorithm.advantage_estimator to grpo or rloo. maxrl divides by the "
            "group's mean, which shaping can leave a hair above 0."
        )


def held_out(setup: Setup) -> Setup:
    return replace(setup.unshaped(), options={**setup.options, "split": "test"})


class MemGymGenerator(GeneratorInterface):  # type: ignore[misc]
    """A row of the data may give `task_id`, `difficulty` and `seed`.

    Args:
        setup: What is played. Evaluation plays its test tasks, with no shaping.
        config: SkyRL's whole config.
        client: SkyRL's client of its inference engines.
        tokenizer: The policy's.
        model: The name under which the engines serve the policy.
    """

    def __init__(self, setup: Setup, config: Any, client: Any, tokenizer: Any, model: str) -> None:
        check_config(config, setup)
        self._setups = {"train": ready(setup), "eval": ready(held_out(setup))}
        self._config, self._client, self._tokenizer, self._model = config, client, tokenizer, model

    async def _play(self, setup: Setup, start: Start, sampling: Any) -> tuple[Rollout, str]:
        """The episode, and the cause if it was lost."""
        settings, session = self._config.generator, uuid.uuid4().hex
        dialogue = Dialogue(session, self._tokenizer, settings.chat_template_kwargs)
        request = {"sampling_params": sampling, "session_ids": [session]}
        if settings.use_cache_salt:
            request["cache_salt"] = f"{self._model}@{self._client.weight_version}"

        async def answer(messages: list[Message]) -> Reply:
            prompt = {"prompt_token_ids": [dialogue.prompt(messages)]}
            output = await self._client.generate(request | prompt, model=self._model)
            [ids], [logprobs] = output["response_ids"], output["response_logprobs"] or [None]
            return dialogue.reply(Completion(ids, logprobs))

        try:
            last = await play_async(setup, start, answer, dialogue.hear)
        finally:
            await self._client.finish_session(session)
        return dialogue.rollout, last.info.get("error", "")

    async def generate(self, input_batch: dict[str, Any]) -> dict[str, Any]:
        names, metadata = input_batch["trajectory_ids"], input_batch["batch_metadata"]
        is_training = metadata.training_phase == "train"
        setup, sampling = self._setups[metadata.training_phase], input_batch["sampling_params"]
        starts = (
            _start_of(row, f"{name.instance_id} {is_training and metadata.global_step}")
            for name, row in zip(names, input_batch["env_extras"], strict=True)
        )
        played = await asyncio.gather(*(self._play(setup, start, sampling) for start in starts))
        kept = [rollout for rollout, _ in played if rollout.reward is not None]
        found = [segments(each) if each.reward is not None else [] for each, _ in played]
        if not any(found):
            raise RuntimeError(f"Every episode ended in {played[0][0].end_reason}. {played[0][1]}")
        figures = {
            "memgym/mean_task_reward": fmean(each.task_reward for each in kept),
            "memgym/mean_segments": sum(map(len, found)) / len(kept),
            "memgym/lost_episodes": len(played) - len(kept),
        }
        if is_training:
            _mask_broken_groups([name.instance_id for name in names], found, self._tokenizer)
        rows = [each for episode in found for each in episode]
        has_logprobs = sampling.get("logprobs") is not None
        return {
            "trajectory_ids": [name for name, each in zip(names, found, strict=True) for _ in each],
            "prompt_token_ids": [each.prompt_ids for each in rows],
            "response_ids": [each.completion_ids for each in rows],
            "loss_masks": [each.loss_mask for each in rows],
            "rollout_logprobs": [each.logprobs for each in rows] if has_logprobs else None,
            "rewards": [each.reward for each in rows],
            "is_last_step": [each.is_last for each in rows],
            "stop_reasons": ["stop"] * len(rows),
            "rollout_metrics": figures,
        }


def _start_of(row: dict[str, Any], group: str) -> Start:
    seed = zlib.crc32(group.encode()) if row.get("seed") is None else int(row["seed"])
    return Start(seed, row.get("task_id"), row.get("difficulty"))


def _mask_broken_groups(groups: list[str], found: list[list[Segment]], tokenizer: Any) -> None:
    """SkyRL takes a lone survivor's return for its advantage, and wants a row of every group."""
    asked = Counter(groups)
    left = Counter(group for group, episode in zip(groups, found, strict=True) if episode)
    for group, episode in zip(groups, found, strict=True):
        if not left[group]:
            left[group], end = 1, tokenizer.eos_token_id
            episode.append(Segment(group, 0.0, [end], [end], [0], [0.0], is_last=True))
        if left[group] == 1 < asked[group]:
            for each in episode:
                each.loss_mask = [0] * len(each.loss_mask)
