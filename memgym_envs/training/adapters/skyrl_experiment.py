"""A SkyRL experiment on a track. It takes SkyRL's settings, and a `Setup` as `memgym.*`."""

from dataclasses import dataclass, field
from typing import Any

import datasets
from skyrl.backends.skyrl_train.inference_servers.utils import resolve_policy_model_name
from skyrl.train.config import SkyRLTrainConfig
from skyrl.train.dataset import PromptDataset
from skyrl.train.entrypoints.main_base import BasePPOExp
from skyrl.train.utils.utils import validate_cfg

from memgym_envs.training.adapters.episode import ready, task_ids
from memgym_envs.training.adapters.skyrl_generator import MemGymGenerator, check_config, held_out
from memgym_envs.training.text_env import Setup

_DEFAULTS = [
    "generator.step_wise_trajectories=true",
    "trainer.algorithm.grpo_norm_by_std=false",
    "data.train_data=[]",
    "data.val_data=[]",
]


@dataclass
class MemGymSkyRLConfig(SkyRLTrainConfig):  # type: ignore[misc]
    memgym: Setup = field(kw_only=True)


class TrackPrompts(PromptDataset):  # type: ignore[misc]
    """A row for each task. Only SkyRL's logs show its prompt."""

    def __init__(self, setup: Setup) -> None:
        self.prompt_key, self.env_class_key = "prompt", "env_class"
        self.dataframe = datasets.Dataset.from_list(
            [
                {"prompt": [{"role": "user", "content": each}], "task_id": each}
                | {"data_source": setup.env}
                for each in task_ids(ready(setup.unshaped()))
            ]
        )


class MemGymExperiment(BasePPOExp):  # type: ignore[misc]
    def get_train_dataset(self) -> Any:
        if self.cfg.data.train_data:
            return super().get_train_dataset()
        if len(tasks := TrackPrompts(self.cfg.memgym)) < self.cfg.trainer.train_batch_size:
            raise ValueError(f"Lower trainer.train_batch_size: there are {len(tasks)} tasks.")
        return tasks

    def get_eval_dataset(self) -> Any:
        if self.cfg.data.val_data or self.cfg.trainer.eval_interval <= 0:
            return super().get_eval_dataset()
        return TrackPrompts(held_out(self.cfg.memgym))

    def get_generator(self, cfg: Any, tokenizer: Any, client: Any) -> MemGymGenerator:
        return MemGymGenerator(cfg.memgym, cfg, client, tokenizer, resolve_policy_model_name(cfg))


def configured(words: list[str]) -> Any:
    if not any(word.startswith("memgym.env=") for word in words):
        raise ValueError("Name the track with memgym.env=ID.")
    config = MemGymSkyRLConfig.from_cli_overrides([*_DEFAULTS, *words])
    check_config(config, config.memgym)
    validate_cfg(config)
    return config


def run_experiment(config: Any) -> None:
    MemGymExperiment(config).run()
