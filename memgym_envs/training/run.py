"""One training run in a folder: its checkpoints, its resumption and its record."""

import contextlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from memgym_envs.harness.provenance import versions
from memgym_envs.models.chat_template import ChatTemplate
from memgym_envs.rm.lm.backbone import load_causal
from memgym_envs.training import processes
from memgym_envs.training.batches import BatchSource
from memgym_envs.training.reporting import dashboards
from memgym_envs.training.settings import TrainingSettings
from memgym_envs.utils.imports import require
from memgym_envs.utils.json_files import StrPath
from memgym_envs.utils.output_layouts import CHECKPOINTS
from memgym_envs.utils.outputs import DefaultPath, RunOutput, claim
from memgym_envs.utils.stored_settings import as_stored

FORMAT, VERSION = "memgym-training", 1
_MAY_CHANGE = {"steps", "tokens_per_pass", "save_every", "vllm_share"}
_MAY_CHANGE |= {"report_to", "eval_every", "eval_episodes"}
_KEPT_CHECKPOINTS = 2
_STATE = "trainer_state.json"
_NO_THINKING = "{%- set enable_thinking = enable_thinking | default(false) -%}"


def whole_checkpoint(out: Path) -> str | None:
    """The latest. Its state is written last, so one that a kill tore lacks it."""
    found = {}
    for file in out.glob(f"{CHECKPOINTS}/{_STATE}"):
        try:
            found[json.loads(file.read_text())["global_step"]] = str(file.parent)
        except ValueError:
            continue
    return found[max(found)] if found else None


def checkpoints(output: RunOutput, folder: Path) -> dict[int, list[Path]]:
    """The run's own files in each, by step."""
    found: dict[int, list[Path]] = {}
    for file in output.files(f"*{CHECKPOINTS}/*"):
        if file.is_relative_to(folder):
            step = file.relative_to(folder).parts[0].rpartition("-")[2]
            found.setdefault(int(step), []).append(file)
    return found


def discard_checkpoints(output: RunOutput, folder: Path, kept: int = 0) -> None:
    for _, files in sorted(checkpoints(output, folder).items(), reverse=True)[kept:]:
        output.discard(sorted(files, key=lambda file: file.name != _STATE))


def train_into(trainer: Any, output: RunOutput, folder: Path) -> None:
    """The trainer writes to `output.staged`, since it would delete any checkpoint that it found."""

    class Keeper(require("transformers", "train").TrainerCallback):  # type: ignore[misc]
        def on_save(self, *_: Any, **__: Any) -> None:
            output.take(folder, last=_STATE)
            discard_checkpoints(output, folder, _KEPT_CHECKPOINTS)

    trainer.add_callback(Keeper())
    checkpoint = processes.from_first(whole_checkpoint(folder))
    dashboards.open_tensorboard(trainer, folder, int((checkpoint or "0").rpartition("-")[2]))
    trainer.train(resume_from_checkpoint=checkpoint)


def settle_template(tokenizer: Any) -> None:
    """It is saved with the model, which is then tested on the prompts that it was trained on."""
    if "enable_thinking" in (tokenizer.chat_template or ""):
        ChatTemplate(tokenizer)  # notes how replies are parsed, which TRL knows only for this text
        # Such a template also rewrites earlier replies, so that every turn would be a segment.
        with contextlib.suppress(ValueError):  # TRL has no steadier form of it
            steady = require("trl.chat_template_utils", "train").get_training_chat_template(
                tokenizer
            )
            tokenizer.chat_template = steady or tokenizer.chat_template
        tokenizer.chat_template = _NO_THINKING + tokenizer.chat_template


def whole_model(name: str, out: StrPath) -> str:
    """As the adapter will name its base."""
    name = str(Path(name).resolve()) if Path(name).is_dir() else name
    if name == str(Path(out).resolve()) and not isinstance(out, DefaultPath):
        raise ValueError(
            f"{Path(out)} holds the model that is to be trained. Choose another --out."
        )
    return name


def refuse_adapter(name: str) -> None:
    try:
        is_adapter = require("transformers.utils", "train").find_adapter_config_file(name)
    except OSError:  # there is no such model, which loading it will explain
        return
    if is_adapter:
        raise ValueError(
            f"{name} is a LoRA adapter. Merge it into its base with peft's "
            "merge_and_unload(), save that with the tokenizer, and name the new folder."
        )


def _loaded(settings: TrainingSettings, device: str) -> tuple[Any, Any]:
    model, tokenizer = load_causal(settings.model, device, settings.weights)
    settle_template(tokenizer)
    return model, tokenizer


def assist(device: str = "auto") -> None:
    """What every process but the first does while that one is in `train`."""
    from memgym_envs.training.grpo_trainer import SegmentTrainer

    with processes.joined(device) as own:
        settings, staged = processes.from_first()
        trainer = SegmentTrainer(*_loaded(settings, own), None, settings, staged)
        trainer.train(resume_from_checkpoint=processes.from_first())


def train(
    source: BatchSource,
    settings: TrainingSettings,
    out: StrPath,
    about: Mapping[str, Any],
    *,
    device: str = "auto",
    restart: bool = False,
    progress: Callable[[dict[str, float]], None] = lambda _: None,
) -> list[dict[str, float]]:
    """Returns each step's figures. `about` is whatever else a resumed run must agree in."""
    if not settings.rank and settings.weights == "nf4":
        raise ValueError("4-bit weights can be trained only through LoRA. Raise the rank.")
    settings = settings.model_copy(update={"model": whole_model(settings.model, out)})
    fixed = as_stored({**about, **settings.model_dump(exclude=_MAY_CHANGE)})
    inputs = [about, Path(settings.model, "config.json")]
    with claim(out, "train", fixed, inputs, restart) as output, processes.joined(device) as own:
        from memgym_envs.training.grpo_trainer import SegmentTrainer

        refuse_adapter(settings.model)
        dashboards.check_names(settings.loggers)
        processes.from_first((settings, output.staged))
        model, tokenizer = _loaded(settings, own)
        if len(output.journal.done) == 1 and not output.is_repeat:  # no step is this run's yet
            discard_checkpoints(output, output.folder)

        def note(figures: dict[str, float]) -> None:
            output.journal.add(str(figures["step"]), figures)
            progress(figures)

        trainer = SegmentTrainer(model, tokenizer, source, settings, output.staged, note)
        train_into(trainer, output, output.folder)
        trainer.save_model(str(output.staged))
        history: list[dict[str, float]] = trainer.step_figures
        record = {
            "format": FORMAT,
            "version": VERSION,
            "settings": as_stored(settings.model_dump()) | fixed,
        }
        record |= {"versions": versions(), "used_vllm": trainer.use_vllm, "steps": history}
        record |= {"held_out": trainer.held_out_figures, "processes": processes.count()}
        output.write({"training.json": json.dumps(record, indent=1)}, last="training.json")
        # An earlier run's adapter would load over a new model.
        output.discard(file for file in output.stale("*") if file.parent == output.folder)
        output.finish()
    return history
