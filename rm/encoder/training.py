"""Training `memrm`: the encoder on written summaries, then the weights that join it to `lite`."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from memgym_envs.rm.calibration import Array, calibrate
from memgym_envs.rm.encoder.contrasts import Contrast, contrasts_in
from memgym_envs.rm.encoder.joining import SHAPES, Answers, EventReading, read_event
from memgym_envs.rm.encoder.model import EncodedPair, PairEncoder, fetch_base
from memgym_envs.rm.encoder.salience import fit_salience
from memgym_envs.rm.encoder.scorer import NEEDS_FILE, EncoderScorer, EncoderSettings
from memgym_envs.rm.lite import training as lite_training
from memgym_envs.rm.lite.scorer import margin_of, softplus
from memgym_envs.rm.lm.lora import fingerprint, with_whole_path, write_checkpoint
from memgym_envs.rm.lm.scorer_trainer import ScorerTrainer, batch_of
from memgym_envs.rm.lm.trainer import add_lora
from memgym_envs.rm.model_card import card_for, write_card
from memgym_envs.rm.rows import WRITTEN, Row
from memgym_envs.rm.training_set import TrainingSet, evened
from memgym_envs.utils.digests import data_digest
from memgym_envs.utils.imports import require
from memgym_envs.utils.journal import Progress
from memgym_envs.utils.json_files import StrPath

# The encoder's word is taken as it is, and a value that nothing had counts against a claim.
_FIRST_JOINING = [-1.0, -1.0, 0.0, 0.0, 3.0, 1.0], [-5.0, 5.0, 1.0], [-1.0]


class ContrastLessons:
    """A true pair and its false twin share a step, so that the gradient is their difference."""

    def __init__(
        self, encoder: PairEncoder, contrasts: Sequence[Contrast], settings: EncoderSettings
    ) -> None:
        self._encoder, self._contrasts, self._settings = encoder, contrasts, settings
        rank, alpha, seed = settings.rank, settings.alpha, settings.seed
        self.model = add_lora(encoder.model, rank, alpha, encoder.adapted, seed)
        encoder.model.heads.requires_grad_()

    def examples(self, step: int) -> list[tuple[Any, bool, float]]:
        self.model.eval()  # in one epoch, dropout only costs time
        batch = batch_of(self._contrasts, step, self._settings.batch, self._settings.seed)
        found = []
        for true, false, wrong in batch:
            tokens, *twins = self._encoder.encode([true, false] if false else [true])
            for each in twins:
                each.wrong = wrong
            found += [(tokens, True, 1.0), *((each, False, 1.0) for each in twins)]
        return found

    def margins(self, batch: Sequence[EncodedPair]) -> Any:
        return self._encoder.margins_against_blame(batch)


def train_encoder(
    encoder: PairEncoder,
    contrasts: Sequence[Contrast],
    settings: EncoderSettings,
    folder: Path,
    state_file: Path,
    progress: Progress,
) -> dict[str, Any]:
    """Saves the adapter and the heads in `folder`, and returns the run's figures."""
    run = data_digest([settings.model_dump(exclude={"calibration_rows"}), contrasts])
    lessons = ContrastLessons(encoder, contrasts, settings)
    figures = ScorerTrainer(lessons, settings, folder, state_file, run, progress).finish(folder)
    encoder.save_heads(folder)
    return figures | {"edits": len(contrasts)}


def _affordable(rows: Sequence[Row], scorer: EncoderScorer) -> list[tuple[Row, EventReading]]:
    """All rows that need no encoder, and whole tasks of the others, whose pairs mostly repeat."""
    read = [(row, read_event(row.pair, scorer.weights)) for row in rows]
    written = (each for each in read if each[1].claims and each[0].kind == WRITTEN)
    others = (each for each in read if each[1].claims and each[0].kind != WRITTEN)
    limit = scorer.settings.calibration_rows

    def first(pairs: Iterable[Any], count: int) -> list[tuple[Row, EventReading]]:
        return sorted(pairs, key=lambda each: data_digest(each[0].group))[:count]

    plain = [each for each in read if not each[1].claims]
    return plain + first(written, limit * 9 // 10) + first(others, limit // 10)


def fit_joining(scorer: EncoderScorer, rows: Sequence[Row], answers: Answers) -> None:
    """For the best log loss under `lite`'s calibration, which bare drops then keep. A reward
    compares summaries of one span, so each bad edit is also ranked against its original."""
    safe, start = np.array([not row.harmful for row in rows]), np.concatenate(_FIRST_JOINING)
    is_edit = np.array([row.kind == WRITTEN and row.harmful for row in rows])
    originals = np.maximum.accumulate([n * (r.method == "faithful") for n, r in enumerate(rows)])
    ends = np.cumsum([len(each) for each in _FIRST_JOINING])

    def joined(flat: Array) -> dict[str, Array]:
        return scorer.weights | dict(zip(SHAPES, np.split(flat, ends[:-1]), strict=True))

    def loss(flat: Array) -> float:
        p_safe = scorer.lite.calibration.p_safe(margin_of(np, answers.hazards(joined(flat)).total))
        odds = np.log((p_safe := p_safe.clip(1e-3, 1 - 1e-3)) / (1 - p_safe))
        surprise = softplus(np, np.where(safe, -odds, odds)).sum()
        disorder = softplus(np, odds - odds[originals]) @ is_edit
        return float(surprise + disorder + ((flat - start) ** 2).sum() / 2) / len(rows)

    scorer.weights = joined(require("scipy.optimize", "rm").minimize(loss, start).x.round(4))


def join_and_calibrate(
    scorer: EncoderScorer, training_set: TrainingSet, progress: Progress
) -> None:
    chosen = _affordable(training_set.calibration, scorer)
    readings = {id(row): reading for row, reading in chosen}
    for done, (_, reading) in enumerate(noted := [each for each in chosen if each[1].claims], 1):
        scorer.answers([reading])
        progress("calibrating", done, len(noted))
    rows = evened([row for row, _ in noted])
    fit_joining(scorer, rows, scorer.answers([readings[id(row)] for row in rows]))
    rows = evened([row for row, _ in chosen])
    risks = scorer.answers([readings[id(row)] for row in rows]).hazards(scorer.weights).total
    scorer.calibration = calibrate(training_set.train, rows, margins := margin_of(np, risks))
    scorer.card = card_for(training_set.train, rows, scorer.calibration, margins)


def train(
    training_set: TrainingSet,
    settings: EncoderSettings,
    out: StrPath,
    device: str = "auto",
    progress: Progress = lambda *_: None,
) -> dict[str, Any]:
    """Writes a checkpoint to `out`, and returns its card. The same call resumes a killed run."""
    settings = with_whole_path(settings)
    if not all(any(row.kind == WRITTEN for row in rows) for rows in training_set):
        raise ValueError("memrm needs written summaries, which these rows lack. Add --corpus.")

    def fit(folder: Path, state_file: Path) -> dict[str, Any]:
        encoder = PairEncoder(fetch_base(settings.base), device, settings.max_tokens)
        contrasts = contrasts_in(training_set.train, settings.seed)
        run = train_encoder(encoder, contrasts, settings, folder, state_file, progress)
        lite = lite_training.train(training_set, settings.seed, progress)
        lite.save(folder / NEEDS_FILE)
        first = dict(zip(SHAPES, map(np.array, _FIRST_JOINING), strict=True))
        faithful = [row.pair for row in training_set.train if row.method == "faithful"]
        first |= fit_salience(faithful, settings.seed)
        scorer = EncoderScorer(lite, first, settings, folder, str(out), device)
        join_and_calibrate(scorer, training_set, progress)
        scorer.card["run"] = run | {"fingerprint": fingerprint(training_set.train, settings)}
        write_card(folder, scorer.card, scorer.calibration, settings.model_dump())
        scorer.save_settings(folder)
        return scorer.card

    return write_checkpoint(training_set, settings, out, fit)
