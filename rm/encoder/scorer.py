"""The scorer `memrm`, and its checkpoint.

`lite`'s networks say how much each dropped thing will be needed. The encoder says whether the
notes hold the most needed statements, and whether the conversation supports each of their claims.
"""

import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from memgym_envs.rm.calibration import Array, CalibratedScorer, Calibration
from memgym_envs.rm.encoder import joining, salience
from memgym_envs.rm.encoder.joining import Answers, EventReading, item_shares, read_event
from memgym_envs.rm.encoder.model import PairEncoder, fetch_base
from memgym_envs.rm.explanation import Explanation, distortions
from memgym_envs.rm.lite.scorer import (
    LiteScorer,
    checked_arrays,
    explained_losses,
    margin_of,
)
from memgym_envs.rm.lm.backbone import choose_device
from memgym_envs.rm.lm.causal import LoraSettings, checked_settings, load_adapter, save_settings
from memgym_envs.rm.loading import has_extra, load_folder
from memgym_envs.rm.rows import MessageList, Pair, checked_pair
from memgym_envs.utils.imports import require

FORMAT, VERSION = "memgym-rm-encoder", 1
NEEDS_FILE = "needs.json"  # the weights of a `lite`
SHAPES = joining.SHAPES | salience.SHAPES
_FOCUS = 4  # a power, by which the lines with the widest gaps take the risk of an omission


class EncoderSettings(LoraSettings, frozen=True):
    """`batch` counts edits, each of which is a pair or two. `calibration_rows` limits those
    that have notes to read."""

    base: str = "cross-encoder/nli-deberta-v3-xsmall"
    weights: Literal["fp32"] = "fp32"
    max_tokens: int = Field(default=256, ge=32)
    learning_rate: float = Field(default=8e-4, gt=0, le=1)
    steps: int = Field(default=1640, ge=1)
    batch: int = Field(default=8, ge=1)
    calibration_rows: int = Field(default=800, ge=10)


class EncoderScorer(CalibratedScorer):
    """The model is loaded when a note first needs reading, which drops and copies never do."""

    def __init__(
        self,
        lite: LiteScorer,
        own_weights: Mapping[str, Array],
        settings: EncoderSettings,
        folder: Path,
        name: str,
        device: str,
    ) -> None:
        self.lite, self.settings, self.name = lite, settings, name
        self.weights = {**lite.weights, **own_weights}
        self.calibration, self.card = Calibration(), {}
        self._folder, self._wanted_device, self._lock = folder, device, threading.Lock()
        self.device = choose_device(device)
        self._encoder: PairEncoder | None = None

    @property
    def encoder(self) -> PairEncoder:
        with self._lock:
            if self._encoder is None:
                base = fetch_base(self.settings.base)
                encoder = PairEncoder(base, self.device, self.settings.max_tokens)
                load_adapter(encoder.model, self._folder, merge=True)
                encoder.load_heads(self._folder)
                self._encoder = encoder
            return self._encoder

    def answers(self, readings: Sequence[EventReading]) -> Answers:
        asked = [each.questions for each in readings]
        questions = [question for each in asked for question in each]
        margins = self.encoder.read(questions) if questions else np.zeros(0)
        ends = np.cumsum([len(each) for each in asked], dtype=int)
        return Answers(readings, np.split(margins, ends)[:-1])

    def margins(self, pairs: Sequence[Pair]) -> Array:
        answers = self.answers([read_event(pair, self.weights) for pair in pairs])
        return np.array(margin_of(np, answers.hazards(self.weights).total))

    def explain(self, before: MessageList, after: MessageList) -> Explanation:
        """What was lost and what was distorted, with the source lines."""
        reading = read_event(pair := checked_pair((before, after)), self.weights)
        hazards = self.answers([reading]).hazards(self.weights)
        missed = reading.missed * hazards.discounts[0]
        gaps = item_shares(reading.items, reading.omissions.shares) if reading.omissions else {}
        if (focus := np.array([*gaps.values()]) ** _FOCUS).any():
            missed[[*gaps]] += hazards.omissions[0] * focus / focus.sum()
        checked = [each.source for each in reading.claims]
        sources = [each.sources for each in reading.supports]
        made_up = [
            text for text, each in zip(checked, reading.supports, strict=True) if each.has_new_value
        ]
        return Explanation(
            float(self.calibration.p_safe(margin_of(np, hazards.total))[0]),
            explained_losses(pair, reading.items, missed),
            distortions(zip(checked, sources, hazards.falsehoods[0], strict=True), made_up),
            tuple(each.source for each in reading.items.claims if each.source not in checked),
        )

    def save_settings(self, folder: Path) -> None:
        weights = {name: self.weights[name].round(4).tolist() for name in SHAPES}
        own = {"format": FORMAT, "version": VERSION, "weights": weights}
        save_settings(folder, self.settings, self.calibration, self.card, **own)

    @classmethod
    def load(cls, folder: Path, record: Any, name: str, device: str) -> "EncoderScorer":
        """`record` is that of the folder's settings. A base that cannot be had is an error now."""
        with checked_settings(folder, record, FORMAT, VERSION):
            settings = EncoderSettings(**record["settings"])
            weights = checked_arrays(record["weights"], SHAPES)
            calibration, card = Calibration.read(record["calibration"]), dict(record["card"])
        if not has_extra():
            require("peft", "rm")  # for its message
        fetch_base(settings.base)
        lite = LiteScorer.load(folder / NEEDS_FILE, name)
        scorer = cls(lite, weights, settings, folder, name, device)
        scorer.calibration, scorer.card = calibration, card
        return scorer

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process loads it again."""
        return load_folder, (self._folder, self.name, self._wanted_device, None)
