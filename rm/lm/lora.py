"""Training a language model with LoRA to judge compressions."""

import contextlib
import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.rm.calibration import calibrate
from memgym_envs.rm.lm.backbone import Backbone
from memgym_envs.rm.lm.causal import CausalScorer, LoraSettings, save_settings
from memgym_envs.rm.loading import SETTINGS_FILE
from memgym_envs.rm.model_card import card_for, write_card
from memgym_envs.rm.rows import Row
from memgym_envs.rm.training_set import TrainingSet, sample
from memgym_envs.utils.journal import Progress
from memgym_envs.utils.json_files import StrPath
from memgym_envs.utils.outputs import claim

STATE = Path(".training", "state.safetensors")
_CHUNK = 64

Settings = TypeVar("Settings", bound=LoraSettings)


def fingerprint(rows: Sequence[Row], settings: LoraSettings) -> str:
    sizes = [(row.task, row.harmful, sum(len(text_of(m)) for m in row.after)) for row in rows]
    fixed = settings.model_dump(exclude={"calibration_rows"})
    return hashlib.sha256(json.dumps([fixed, sizes]).encode()).hexdigest()


def _card_in(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / SETTINGS_FILE).read_text())["card"])
    except (OSError, ValueError, LookupError, TypeError):
        return {}


Fit = Callable[[Path, Path], dict[str, Any]]  # from a folder and a file for its state, to a card


def with_whole_path(settings: Settings) -> Settings:
    """The adapter names its base."""
    base = Path(settings.base)
    return settings.model_copy(update={"base": str(base.resolve())}) if base.is_dir() else settings


def write_checkpoint(
    training_set: TrainingSet, settings: LoraSettings, out: StrPath, fit: Fit
) -> dict[str, Any]:
    """Unless `out` holds this run finished. The same call resumes a killed run."""
    with claim(out, "rm train", settings.model_dump()) as output:
        out, state_file = output.folder, output.folder / STATE
        if settings.base == str(out.resolve()) and (out / "config.json").exists():
            raise ValueError(f"{out} holds the base model. Choose another --out.")
        if output.restart:
            state_file.unlink(missing_ok=True)
        finished = {} if output.restart else _card_in(out)
        if finished.get("run", {}).get("fingerprint") == fingerprint(training_set.train, settings):
            return finished
        card = fit(output.staged, state_file)
        output.discard([out / SETTINGS_FILE])  # an earlier scorer's, which no longer fits
        output.take(last=SETTINGS_FILE)  # it marks a whole checkpoint
        output.finish()
        state_file.unlink()
        with contextlib.suppress(OSError):  # someone has put a file there
            state_file.parent.rmdir()
        return card


def train(
    training_set: TrainingSet,
    settings: LoraSettings,
    out: StrPath,
    device: str = "auto",
    progress: Progress = lambda *_: None,
) -> dict[str, Any]:
    """Writes a causal language model's checkpoint to `out`, and returns its card."""
    settings = with_whole_path(settings)
    held_out = sample(training_set.calibration, settings.calibration_rows, settings.seed)
    if len({row.harmful for row in held_out}) < 2:
        raise ValueError(f"{len(held_out)} calibration rows have one label only. Use more.")

    def fit(folder: Path, state_file: Path) -> dict[str, Any]:
        from memgym_envs.rm.lm.scorer_trainer import RowLessons, ScorerTrainer

        backbone = Backbone(settings.base, device, settings.weights)
        scorer = CausalScorer(
            lambda: backbone, settings, str(state_file.parents[1]), backbone.device
        )
        lessons = RowLessons(scorer, training_set.train)
        run = fingerprint(training_set.train, settings)
        trainer = ScorerTrainer(lessons, settings, folder, state_file, run, progress)
        figures: dict[str, Any] = trainer.finish(folder) | {"fingerprint": run}

        margins: list[float] = []
        while len(margins) < len(held_out):
            margins += scorer.margins([r.pair for r in held_out[len(margins) :][:_CHUNK]]).tolist()
            progress("calibrating", len(margins), len(held_out))
        steps = range(figures["steps"])
        seen = list({id(row): row for step in steps for row in lessons.rows_of(step)}.values())
        calibration = calibrate(seen, held_out, np.array(margins))
        card = card_for(seen, held_out, calibration, np.array(margins)) | {"run": figures}
        write_card(folder, card, calibration, settings.model_dump())
        save_settings(folder, settings, calibration, card)
        return card

    return write_checkpoint(training_set, settings, out, fit)
