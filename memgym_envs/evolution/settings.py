"""The settings of the loops."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from memgym_envs.evolution.reviewers import LEAST_CONTEXT
from memgym_envs.harness.settings import RunSettings, at_least
from memgym_envs.memory_spaces.model import Model
from memgym_envs.rm.lm.backbone import WEIGHTS
from memgym_envs.utils.journal import Progress
from memgym_envs.utils.json_files import StrPath

REVIEWER = "scripted"
ROUNDS, REVIEW = 8, 4  # where neither the caller nor the track says


@dataclass(frozen=True)
class LoopSettings(RunSettings):
    """What every loop of review, proposal and gate takes.

    Args:
        env_id: A registered id.
        out: The run's folder.
        options: Arguments of `gym.make`, other than `split`.
        scaffold: "plain", "tuned" or a file.
        rounds: Proposals to try. More of them extend an earlier run.
        review: Training episodes that the reviewer reads.
        selection: Training episodes, of other tasks, on which the gate compares two versions.
        test: Episodes of the final test, on tasks that the loop has not met.
        beside: Strategies to play on the test tasks too.
        reviewer: "scripted", "random" as a control for scaffolds, or a model.
        context: The tokens that a reviewer model can take.
        seed: Draws the tasks and the episodes' seeds.
        processes: Make the workers processes where no model plays. The calling script then needs
            a `__main__` guard.
        progress: Called with a stage's name, how much of it is done, and the total.
    """

    env_id: str
    out: StrPath
    _: KW_ONLY
    options: Mapping[str, Any] | None = None
    scaffold: StrPath | None = None
    rounds: int | None = None
    review: int | None = None
    selection: int = 24
    test: int = 40
    beside: Sequence[str] = ()
    reviewer: Model | str = REVIEWER
    context: int = 32_000
    seed: int = 0
    processes: bool = False
    progress: Progress = lambda *_: None

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least(0, rounds=self.rounds)
        at_least(1, review=self.review)
        at_least(2, selection=self.selection, test=self.test)
        at_least(LEAST_CONTEXT, context=self.context)
        if "split" in (self.options or {}):
            raise ValueError("Leave out split: the loop selects on train, and then tests on test.")


@dataclass(frozen=True, kw_only=True)
class EvolveSettings(LoopSettings):
    """The arguments of `evolve` and of `memgym evolve`.

    Args:
        hooks: Let a scaffold hold code, which runs in the sandbox.
        assistant: For a track's own evolver: the strategy whose instructions are revised.
        feedback: For a track's own evolver: how much the reviewer is told.
    """

    hooks: bool = False
    assistant: str | None = None
    feedback: str | None = None


@dataclass(frozen=True, kw_only=True)
class SpecialistSettings(LoopSettings):
    """The arguments of `train_specialist` and of `memgym train specialist`.

    Args:
        base: The model to train: a Hub id or a folder.
        examples: The most that a recipe may take from the teacher's `review` episodes.
        turns: Held-out turns on which the specialist's operations are checked.
        reply_tokens: The specialist's longest reply.
        weights: Their type in training: "nf4", "bf16" or "fp32".
        device: Where to train. "auto" takes CUDA where there is one.
    """

    base: str = "Qwen/Qwen3-1.7B"
    examples: int = 1000
    turns: int = 100
    reply_tokens: int = 512
    weights: str = "bf16"
    device: str = "auto"
    rounds: int = 3
    review: int = 20
    selection: int = 12
    test: int = 12

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weights not in WEIGHTS:
            raise ValueError(f"weights must be one of {', '.join(WEIGHTS)}, not {self.weights!r}.")
