"""The scorer that is a language model with LoRA, and its checkpoint."""

import contextlib
import json
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from memgym_envs.rm.calibration import Array, CalibratedScorer, Calibration
from memgym_envs.rm.lm.backbone import Backbone, choose_device
from memgym_envs.rm.lm.batching import Engine
from memgym_envs.rm.lm.prompts import LEAST_TOKENS, ScorerPrompt, render
from memgym_envs.rm.loading import SETTINGS_FILE
from memgym_envs.rm.rows import Pair
from memgym_envs.utils.imports import require
from memgym_envs.utils.journal import write_atomically
from memgym_envs.utils.json_files import FormatError, check_version, read_records
from memgym_envs.utils.validation import complaint

FORMAT, VERSION = "memgym-rm-causal", 1
ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors")


class LoraSettings(BaseModel, frozen=True):
    """The defaults are the paper's, but for `max_tokens`: its prompts hold the whole context."""

    base: str = "Qwen/Qwen3-1.7B-Base"
    weights: Literal["nf4", "bf16", "fp32"] = "nf4"
    max_tokens: int = Field(default=2048, ge=LEAST_TOKENS)
    rank: int = Field(default=16, ge=1)
    alpha: float = Field(default=32, gt=0)
    learning_rate: float = Field(default=5e-5, gt=0, le=1)
    warm_up: float = Field(default=0.05, ge=0, lt=1)
    steps: int = Field(default=600, ge=1)
    batch: int = Field(default=32, ge=1)
    minutes: float | None = Field(default=None, gt=0)  # the schedule ends then, if that is sooner
    calibration_rows: int = Field(default=2000, ge=10)
    seed: int = 0


def load_adapter(model: Any, folder: Path, merge: bool) -> None:
    if missing := [name for name in ADAPTER_FILES if not (folder / name).is_file()]:
        raise FormatError(f"{folder} lacks {missing[0]}. Copy the whole checkpoint.")
    try:
        adapted = require("peft", "rm").PeftModel.from_pretrained(model, folder)
    except (ValueError, KeyError, RuntimeError, require("safetensors", "rm").SafetensorError) as e:
        raise FormatError(f"{folder}: the adapter is damaged, or of another base ({e}).") from None
    if merge:
        adapted.merge_and_unload()
    model.eval()


def save_settings(
    folder: Path, settings: LoraSettings, calibration: Calibration, card: dict[str, Any], **own: Any
) -> None:
    """`own` has the fields of another kind of checkpoint."""
    record = {"format": FORMAT, "version": VERSION, "settings": settings.model_dump(), "card": card}
    text = json.dumps(record | {"calibration": asdict(calibration)} | own)
    write_atomically(folder / SETTINGS_FILE, text + "\n")


@contextlib.contextmanager
def checked_settings(folder: Path, record: Any, kind: str, version: int) -> Iterator[None]:
    """For reading a checkpoint's record."""
    check_version(record, kind, version, place := str(folder / SETTINGS_FILE))
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        reason = complaint(error) if isinstance(error, ValidationError) else error
        raise FormatError(f"{place}: the settings are damaged ({reason}).") from None


class CausalScorer(CalibratedScorer):
    """`backbone` loads the model, on first use, so that each forked worker can load its own."""

    def __init__(
        self, backbone: Callable[[], Backbone], settings: LoraSettings, name: str, device: str
    ) -> None:
        self.settings, self.name, self.device = settings, name, device
        self.precision: str = settings.weights
        self.calibration, self.card = Calibration(), {}
        self._source: tuple[Any, ...] = ()
        self._backbone, self._lock = backbone, threading.Lock()
        self._engine: Engine | None = None

    @property
    def engine(self) -> Engine:
        with self._lock:
            self._engine = self._engine or Engine(self._backbone())
            return self._engine

    def prompt(self, pair: Pair) -> ScorerPrompt:
        backbone = self.engine.backbone
        return render(pair, backbone.encode, min(self.settings.max_tokens, backbone.window))

    def margins(self, pairs: Sequence[Pair]) -> Array:
        return np.array(self.engine.margins([self.prompt(pair) for pair in pairs]))

    @classmethod
    def load(
        cls, folder: Path, name: str, device: str, weights: str | None = None
    ) -> "CausalScorer":
        """The base is loaded as it was trained, unless `weights` says otherwise."""
        record: Any = next((record for _, record in read_records(folder / SETTINGS_FILE)), None)
        with checked_settings(folder, record, FORMAT, VERSION):
            settings = LoraSettings(**record["settings"])
            calibration, card = Calibration.read(record["calibration"]), dict(record["card"])
        chosen, place = weights or settings.weights, choose_device(device)

        def adapted() -> Backbone:
            # bf16's rounding makes a score depend on its batch, so it has to be asked for.
            backbone = Backbone(settings.base, place, chosen, in_fp32=weights != "bf16")
            # Merging into coarse weights would round the adapter away.
            is_exact = chosen != "nf4" and backbone.model.dtype.itemsize == 4
            load_adapter(backbone.model, folder, merge=is_exact)
            return backbone

        scorer = cls(adapted, settings, name, place)
        scorer.calibration, scorer.card, scorer.precision = calibration, card, chosen
        if place == "cpu":  # which a fork does not mind, so a damaged checkpoint is an error now
            _ = scorer.engine
        scorer._source = (folder.resolve(), name, device, weights)
        return scorer

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process loads it again."""
        return CausalScorer.load, self._source
