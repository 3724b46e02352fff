"""One training run in a folder: its checkpoints, its resumption and its record."""

import contextlib
import json
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from memgym_envs.harness.settings import as_stored, open_journal, versions
from memgym_envs.memory_spaces.durable import write_atomically
from memgym_envs.memory_spaces.extras import require
from memgym_envs.rm.backbone import load_causal
from memgym_envs.training.lessons import Course
from memgym_envs.training.settings import Settings

FORMAT, VERSION = "memgym-training", 1
_MAY_CHANGE = {"steps", "tokens_per_pass", "save_every", "vllm_share"}
_RESULTS = ("adapter_*", "model*.safetensors*", "config.json", "training.json")
_NO_THINKING = "{%- set enable_thinking = enable_thinking | default(false) -%}"


def whole_checkpoint(out: Path) -> str | None:
    """The latest. Its state is written last, so one that a kill tore lacks it."""
    found = {}
    for file in out.glob("checkpoint-*/trainer_state.json"):
        try:
            found[json.loads(file.read_text())["global_step"]] = str(file.parent)
        except ValueError:
            continue
    return found[max(found)] if found else None


def settle_template(tokenizer: Any) -> None:
    """It is saved with the model, which is then tested on the prompts that it was trained on."""
    if "enable_thinking" in (tokenizer.chat_template or ""):
        # Such a template also rewrites earlier replies, so that every turn would be a segment.
        with contextlib.suppress(ValueError):  # TRL has no steadier form of it
            steady = require("trl.chat_template_utils", "train").get_training_chat_template(
                tokenizer
            )
            tokenizer.chat_template = steady or tokenizer.chat_template
        tokenizer.chat_template = _NO_THINKING + tokenizer.chat_template


def train(
    course: Course,
    settings: Settings,
    out: Path,
    about: Mapping[str, Any],
    *,
    device: str = "auto",
    restart: bool = False,
    progress: Callable[[dict[str, float]], None] = lambda _: None,
) -> list[dict[str, float]]:
    """Returns each step's figures. `about` is whatever else a resumed run must agree in."""
    from memgym_envs.training.trainer import SegmentTrainer

    if not settings.rank and settings.weights == "nf4":
        raise ValueError("4-bit weights can be trained only through LoRA. Raise the rank.")
    if Path(settings.model).is_dir():  # the adapter names its base
        settings = settings.model_copy(update={"model": str(Path(settings.model).resolve())})
    if settings.model == str(out.resolve()):
        raise ValueError(f"{out} holds the model that is to be trained. Choose another --out.")
    if require("transformers.utils", "train").find_adapter_config_file(settings.model):
        raise ValueError(
            f"{settings.model} is a LoRA adapter. Merge it into its base with peft's "
            "merge_and_unload(), save that with the tokenizer, and name the new folder."
        )
    model, tokenizer = load_causal(settings.model, device, settings.weights)
    settle_template(tokenizer)
    fixed = as_stored({**about, **settings.model_dump(exclude=_MAY_CHANGE)})
    journal = open_journal(out, fixed, restart)
    for folder in out.glob("checkpoint-*") if restart else ():
        shutil.rmtree(folder)
    if restart and (out / "training.json").exists():  # an old adapter would load over a new model
        for file in (file for pattern in _RESULTS for file in out.glob(pattern)):
            file.unlink()

    def note(figures: dict[str, float]) -> None:
        journal.add(str(figures["step"]), figures)
        progress(figures)

    trainer = SegmentTrainer(model, tokenizer, course, settings, out, note)
    trainer.train(resume_from_checkpoint=whole_checkpoint(out))
    trainer.save_model(str(out))
    history: list[dict[str, float]] = trainer.state.log_history
    record = {"format": FORMAT, "version": VERSION, "settings": settings.model_dump() | fixed}
    record |= {"versions": versions(), "used_vllm": trainer.use_vllm, "steps": history}
    write_atomically(out / "training.json", json.dumps(record, indent=1))
    return history
