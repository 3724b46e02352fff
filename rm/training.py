"""Training `lite` from labelled rows."""

import warnings
import zlib
from collections.abc import Callable, Sequence

import numpy as np

from memgym_envs.memory_spaces.extras import require
from memgym_envs.rm.features import Loss, find_loss
from memgym_envs.rm.lite import Array, Lite
from memgym_envs.rm.metrics import evaluate
from memgym_envs.rm.rows import Row

FOLDS = 5
MEMBERS = 4
HIDDEN_UNITS = 24
WEIGHT_DECAY = 0.5
EPOCHS = 8
CALIBRATION_ROWS = 50  # of each label


def _fit_items(rows: Sequence[Row], losses: Sequence[Loss], seed: int) -> Lite:
    """Learn which lost items are needed. Several networks are averaged, as one wider one."""
    features = np.array([each for loss in losses for each in loss.features])
    pairs = zip(rows, losses, strict=True)
    needed = np.array([bool(item & row.needed) for row, loss in pairs for item in loss.items])
    if not needed.any():
        raise ValueError("No drop was harmful, so there is nothing to learn. Give more episodes.")
    mean, spread = features.mean(axis=0), np.maximum(features.std(axis=0), 0.5)
    network = require("sklearn.neural_network", "rm").MLPClassifier
    members = []
    for member in range(MEMBERS):
        model = network(
            (HIDDEN_UNITS,),
            alpha=WEIGHT_DECAY,
            batch_size=min(1024, len(needed)),
            learning_rate_init=0.005,
            max_iter=max(EPOCHS, 500_000 // len(needed)),
            random_state=seed * MEMBERS + member,
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Stochastic Optimizer")  # stopping early is the plan
            members.append(model.fit((features - mean) / spread, needed))
    hidden = np.hstack([model.coefs_[0] for model in members]) / spread[:, None]
    return Lite(
        hidden=hidden,
        hidden_bias=np.hstack([model.intercepts_[0] for model in members]) - mean @ hidden,
        output=np.hstack([model.coefs_[1][:, 0] for model in members]) / MEMBERS,
        output_bias=np.array(np.mean([model.intercepts_[1] for model in members])),
        calibration=np.array([[1.0, 0.0]] * 2),
    )


def _calibrate(log_risks: Array, harmful: Array, by_commands: Array) -> Array:
    """A curve for dialogues and one for shells. A kind with too few rows takes all of them."""
    curves = []
    for kind in (0, 1):
        chosen = by_commands == kind
        if min(harmful[chosen].sum(), (1 - harmful[chosen]).sum()) < CALIBRATION_ROWS:
            chosen[:] = True
        regression = require("sklearn.linear_model", "rm").LogisticRegression()
        regression.fit(log_risks[chosen, None], harmful[chosen])
        curves.append([regression.coef_[0, 0], regression.intercept_[0]])
    return np.array(curves)


def train(
    rows: Sequence[Row], seed: int = 0, progress: Callable[[str, int, int], None] = lambda *_: None
) -> Lite:
    """Fit on all rows. Calibration and the model card use scores of tasks held out in turn."""
    tasks = sorted({row.task for row in rows}, key=lambda task: zlib.crc32(task.encode()))
    if len(tasks) < FOLDS:
        raise ValueError(f"Training needs episodes of {FOLDS} tasks or more, and got {len(tasks)}.")
    fold_of = {task: number % FOLDS for number, task in enumerate(tasks)}
    folds = np.array([fold_of[row.task] for row in rows])
    harmful = np.array([row.harmful for row in rows], dtype=np.float64)
    progress("training", 0, FOLDS + 1)
    losses = [find_loss(row.before, row.after) for row in rows]

    log_risks = np.zeros(len(rows))
    for fold in range(FOLDS):
        progress("training", fold, FOLDS + 1)
        seen = np.flatnonzero(folds != fold).tolist()
        model = _fit_items([rows[n] for n in seen], [losses[n] for n in seen], seed)
        log_risks[folds == fold] = [
            model.log_risk(losses[n]) for n in np.flatnonzero(folds == fold)
        ]
    kinds = np.array([loss.by_commands for loss in losses], dtype=np.float64)
    held_out = np.zeros(len(rows))
    for fold in range(FOLDS):
        others = folds != fold
        model.calibration = _calibrate(log_risks[others], harmful[others], kinds[others])
        held_out[~others] = list(map(model.p_safe, log_risks[~others], kinds[~others]))

    progress("training", FOLDS, FOLDS + 1)
    model = _fit_items(rows, losses, seed)
    model.calibration = _calibrate(log_risks, harmful, kinds)
    progress("training", FOLDS + 1, FOLDS + 1)
    sources = np.array([row.source for row in rows])
    model.card = {
        "labels": "lost evidence, labelled by a program",
        "held_out_by_task": {
            str(source): evaluate(
                [r for r in rows if r.source == source], held_out[sources == source]
            )
            for source in np.unique(sources)
        },
    }
    return model
