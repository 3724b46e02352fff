"""Training a language model with LoRA to judge compressions."""

import contextlib
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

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
from memgym_envs.utils.outputs import RunOutput, claim

STATE = Path(".training", "state.safetensors")
_CHUNK = 64


def _fingerprint(rows: Sequence[Row], settings: LoraSettings) -> str:
    sizes = [(row.task, row.harmful, sum(len(text_of(m)) for m in row.after)) for row in rows]
    fixed = settings.model_dump(exclude={"calibration_rows"})
    return hashlib.sha256(json.dumps([fixed, sizes]).encode()).hexdigest()


def _card_in(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / SETTINGS_FILE).read_text())["card"])
    except (OSError, ValueError, LookupError, TypeError):
        return {}


def train(
    training_set: TrainingSet,
    settings: LoraSettings,
    out: StrPath,
    device: str = "auto",
    progress: Progress = lambda *_: None,
) -> dict[str, Any]:
    """Writes a checkpoint to `out`, and returns its card. The same call resumes a killed run."""
    with claim(out, "rm train", with_whole_path(settings).model_dump()) as output:
        return _train(training_set, with_whole_path(settings), output, device, progress)


def with_whole_path(settings: LoraSettings) -> LoraSettings:
    """The adapter names its base."""
    base = Path(settings.base)
    return settings.model_copy(update={"base": str(base.resolve())}) if base.is_dir() else settings


def _train(
    training_set: TrainingSet,
    settings: LoraSettings,
    output: RunOutput,
    device: str,
    progress: Progress,
) -> dict[str, Any]:
    from memgym_envs.rm.lm.scorer_trainer import ScorerTrainer

    out, state_file = output.folder, output.folder / STATE
    if settings.base == str(out.resolve()) and (out / "config.json").exists():
        raise ValueError(f"{out} holds the base model. Choose another --out.")
    if output.restart:
        state_file.unlink(missing_ok=True)
    held_out = sample(training_set.calibration, settings.calibration_rows, settings.seed)
    if len({row.harmful for row in held_out}) < 2:
        raise ValueError(f"{len(held_out)} calibration rows have one label only. Use more.")
    fingerprint = _fingerprint(training_set.train, settings)
    finished = {} if output.restart else _card_in(out)
    if finished.get("run", {}).get("fingerprint") == fingerprint:
        return finished
    scorer = CausalScorer(Backbone(settings.base, device, settings.weights), settings, str(out))
    trainer = ScorerTrainer(
        scorer, training_set.train, output.staged, state_file, fingerprint, progress
    )
    if trainer.done < 1:
        trainer.train()

    trainer.model.eval()
    margins: list[float] = []
    while len(margins) < len(held_out):
        margins += scorer.margins([r.pair for r in held_out[len(margins) :][:_CHUNK]]).tolist()
        progress("calibrating", len(margins), len(held_out))
    steps, minutes = len(trainer.losses), round(trainer.seconds / 60, 1)
    seen = list({id(r): r for step in range(steps) for r in trainer.rows_of(step)}.values())
    calibration = calibrate(seen, held_out, np.array(margins))
    card = card_for(seen, held_out, calibration, np.array(margins))
    card["run"] = {"steps": steps, "minutes": minutes, "losses": trainer.losses}
    card["run"] |= {"device": scorer.device, "fingerprint": fingerprint}
    trainer.model.save_pretrained(output.staged, save_embedding_layers=False)
    write_card(output.staged, card, calibration, settings.model_dump())
    save_settings(output.staged, settings, calibration, card)
    output.discard([out / SETTINGS_FILE])  # an earlier scorer's, which no longer fits
    output.take(last=SETTINGS_FILE)  # it marks a whole checkpoint
    output.finish()
    state_file.unlink()
    with contextlib.suppress(OSError):  # someone has put a file there
        state_file.parent.rmdir()
    return card
