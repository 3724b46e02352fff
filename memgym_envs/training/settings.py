"""The settings of a language model's training, and those that we ship for one GPU."""

from typing import Any, Literal

from pydantic import BaseModel, Field


class TrainingSettings(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """docs/reference/training.md explains each. The defaults are the preset `1.7b`."""

    model: str = "Qwen/Qwen3-1.7B"
    weights: Literal["nf4", "bf16", "fp32"] = "bf16"
    rank: int = Field(32, ge=0)  # of LoRA. 0 trains every weight
    steps: int = Field(200, ge=1)
    groups: int = Field(8, ge=1)
    group_size: int = Field(8, ge=2)
    max_tokens: int = Field(256, ge=1)
    temperature: float = Field(1.0, gt=0)
    learning_rate: float = Field(1e-5, gt=0)
    beta: float = Field(0.0, ge=0)
    tokens_per_pass: int = Field(8192, ge=1)
    save_every: int = Field(5, ge=1)
    vllm_share: float = Field(0.35, ge=0, lt=1)  # of the GPU's memory. 0 keeps vLLM off
    seed: int = Field(0, ge=0, lt=2**31)
    report_to: str = "none"  # transformers' names of loggers, with commas between
    eval_every: int = Field(0, ge=0)  # 0 plays no held-out task
    eval_episodes: int = Field(32, ge=2)
    promote_at: float = 0.7  # the mean task reward at which a curriculum rises
    promote_after: int = Field(64, ge=1)  # the fewest episodes that it is judged on

    @property
    def loggers(self) -> list[str]:
        return [name for name in self.report_to.lower().replace(",", " ").split() if name != "none"]


PRESETS: dict[str, dict[str, Any]] = {
    "1.7b": {},
    "4b": {"model": "Qwen/Qwen3-4B", "vllm_share": 0.4},
    "8b": {"model": "Qwen/Qwen3-8B", "vllm_share": 0.45, "learning_rate": 5e-6},
    "cpu": {
        "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
        "weights": "fp32",
        "rank": 8,
        "steps": 4,
        "groups": 1,
        "group_size": 4,
        "max_tokens": 48,
        "tokens_per_pass": 2048,
        "save_every": 1,
    },
}
