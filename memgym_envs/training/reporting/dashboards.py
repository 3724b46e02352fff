"""What transformers' loggers leave to us: where TensorBoard's files go, and sample episodes."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from memgym_envs.training.batches import TrainingSample
from memgym_envs.utils.imports import require

TENSORBOARD = "tensorboard"
_LONGEST_EPISODE = 40_000  # characters


def check_names(report_to: Sequence[str]) -> None:
    """Before a model is loaded."""
    integrations = require("transformers.integrations", "train")
    integrations.get_reporting_integration_callbacks(list(report_to))
    if missing := set(report_to) - set(integrations.get_available_reporting_integrations()):
        raise ValueError(f"To report to {min(missing)}, install it: pip install {min(missing)}")


def _tensorboard(trainer: Any) -> Any:
    kind = require("transformers.integrations", "train").TensorBoardCallback
    return next((c for c in trainer.callback_handler.callbacks if isinstance(c, kind)), None)


def open_tensorboard(trainer: Any, out: Path, done: int) -> None:
    """A resumed run goes on in the same curves, which lose the steps that it takes again."""
    if board := _tensorboard(trainer):
        writer = require("torch.utils.tensorboard", "train").SummaryWriter
        board.logging_dir = board.logging_dir or str(out / TENSORBOARD)
        board.tb_writer = writer(board.logging_dir, purge_step=done and done + 1)


def _transcript(samples: Sequence[TrainingSample], episode_id: str, tokenizer: Any) -> str:
    own = [each.segment for each in samples if each.segment.episode_id == episode_id]
    parts = [f"{episode_id}, with a return of {own[0].reward or 0:.3f}"]
    for number, segment in enumerate(own, 1):
        tokens = segment.prompt_ids + segment.completion_ids
        parts.append(f"=== segment {number} of {len(own)} ===\n{tokenizer.decode(tokens)}")
    text, half = "\n\n".join(parts), _LONGEST_EPISODE // 2
    return text if len(text) <= _LONGEST_EPISODE else f"{text[:half]}\n[...]\n{text[-half:]}"


def show_episodes(trainer: Any, samples: Sequence[TrainingSample]) -> None:
    """Those with the highest and the lowest return, as the tokens that were trained on."""
    if not (samples and trainer.args.report_to):
        return
    step, texts = trainer.state.global_step, {}
    for name, pick in (("best", max), ("worst", min)):
        chosen = pick(samples, key=lambda each: each.segment.reward or 0).segment.episode_id
        texts[name] = _transcript(samples, chosen, trainer.processing_class)
    if board := _tensorboard(trainer):
        for name, text in texts.items():  # indented, or it would be read as Markdown
            board.tb_writer.add_text(f"episodes/{name}", textwrap.indent(text, "    "), step)
        board.tb_writer.flush()
    if "wandb" in trainer.args.report_to:
        wandb = require("wandb", "train")
        table = wandb.Table(["step", "episode", "text"], [[step, *each] for each in texts.items()])
        wandb.log({"episodes": table, "train/global_step": step})
