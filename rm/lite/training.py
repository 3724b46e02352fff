"""Training `lite` from labelled rows."""

import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from memgym_envs.memory_spaces.literals import literals
from memgym_envs.rm.calibration import Array, calibrate
from memgym_envs.rm.lite.features import LostItems, find_lost_items
from memgym_envs.rm.lite.scorer import MIN_RISK, LiteScorer, discount, item_risks, shapes
from memgym_envs.rm.model_card import card_for
from memgym_envs.rm.rows import Row
from memgym_envs.rm.training_set import TrainingSet
from memgym_envs.utils.imports import require
from memgym_envs.utils.journal import Progress

WIDTHS = {"literal": 32, "statement": 48, "fate": 24}
STEPS = 2000
EPOCHS = 30  # at most, where the rows are few
BATCH = 128
LEARNING_RATE = 0.01
WEIGHT_DECAY = 0.05
LEXICON_DECAY = 6.0
_FIRST_LOGIT = -5.0  # most items are never needed


class _Batch(NamedTuple):
    lost_items: LostItems  # of tensors
    owners: Any  # each item's row
    blamed: Any  # for each item, whether it may be the cause of its row's harm
    harmful: Any


def _blamed(row: Row, lost_items: LostItems) -> list[bool]:
    """Where a harmful row says what was needed, the other items were not."""
    if not row.harmful:
        return [False] * len(lost_items.items)
    names, count = set(row.needed).union(*map(literals, row.needed)), len(lost_items.literals)
    found = [name in names for name in lost_items.items[:count]]
    found += [any(e in text or text in e for e in row.needed) for text in lost_items.items[count:]]
    return found if any(found) else [True] * len(found)


def _batch(rows: Sequence[Row], examples: Sequence[LostItems]) -> _Batch:
    """One `LostItems` for them all, in which every literal comes before every statement."""
    torch = require("torch", "rm")
    is_statement = np.concatenate([np.arange(len(e.items)) >= len(e.literals) for e in examples])
    order = np.argsort(is_statement, kind="stable")
    sizes, places = [len(each.items) for each in examples], np.argsort(order)
    starts = np.cumsum([0, *sizes[:-1]])

    def stacked(part: str) -> Any:
        return torch.from_numpy(np.concatenate([getattr(each, part) for each in examples]))

    def renumbered(part: str) -> Any:
        old = [
            at + n for at, each in zip(starts, examples, strict=True) for n in getattr(each, part)
        ]
        return torch.from_numpy(places[old])

    counts = torch.tensor([len(each.statements) for each in examples])
    whole = LostItems(
        [],
        stacked("literals"),
        stacked("statements"),
        stacked("words").int(),
        stacked("task_words").int().repeat_interleave(counts, 0),
        renumbered("copied"),
        renumbered("traced"),
        stacked("retention"),
    )
    blamed = np.array(
        [b for pair in zip(rows, examples, strict=True) for b in _blamed(*pair)], bool
    )
    owners = np.repeat(np.arange(len(rows)), sizes)
    harmful = torch.tensor([row.harmful for row in rows])
    return _Batch(whole, torch.tensor(owners[order]), torch.tensor(blamed[order]), harmful)


def _loss(weights: dict[str, Any], batch: _Batch) -> Any:
    """A noisy-OR: a row is harmful if any of its items causes harm."""
    torch = require("torch", "rm")
    needs, lost, misleads = item_risks(torch, weights, batch.lost_items)

    def by_row(values: Any, owners: Any = batch.owners) -> Any:
        return torch.zeros(len(batch.harmful)).index_add(0, owners, values)

    blamed, others = (by_row(needs * lost * each) for each in (batch.blamed, ~batch.blamed))
    factor = discount(torch, weights, blamed + others, by_row(needs))
    misleading = MIN_RISK + by_row(misleads, batch.owners[batch.lost_items.traced])
    blamed = factor * blamed + misleading
    by_item = factor * others + torch.where(batch.harmful, -(-(-blamed).expm1()).log(), blamed)
    # Items are needed together, so the sum of their risks has to be fitted to the rows as well.
    odds = (blamed + factor * others).log()
    entropy = torch.nn.functional.binary_cross_entropy_with_logits(odds, batch.harmful.float())
    return by_item.mean() + entropy


def fit(
    rows: Sequence[Row],
    examples: Sequence[LostItems],
    seed: int = 0,
    progress: Progress = lambda *_: None,
) -> LiteScorer:
    """The weights alone, with no calibration."""
    torch, rng = require("torch", "rm"), random.Random(seed)
    order = rng.sample(range(len(rows)), len(rows))
    parts = [order[start : start + BATCH] for start in range(0, len(order), BATCH)]
    batches = [_batch([rows[n] for n in part], [examples[n] for n in part]) for part in parts]

    noise, weights = torch.Generator().manual_seed(seed), {}
    for name, shape in shapes(WIDTHS).items():
        spread = 0.5 * shape[0] ** -0.5 if len(shape) == 2 else 0
        weights[name] = torch.randn(shape, generator=noise) * spread
    for name in ("literal_output_bias", "statement_output_bias"):
        weights[name] += _FIRST_LOGIT
    weights["fate_output_bias"][1] = _FIRST_LOGIT
    decays = {name: WEIGHT_DECAY * (each.dim() == 2) for name, each in weights.items()}
    decays |= dict.fromkeys(("lexicon", "task_lexicon"), LEXICON_DECAY)
    groups = [
        {"params": [weights[k].requires_grad_()], "weight_decay": v} for k, v in decays.items()
    ]
    optimiser, steps = torch.optim.AdamW(groups), min(STEPS, EPOCHS * len(batches))
    for step in range(steps):
        if not step % len(batches):
            rng.shuffle(batches)
        for group in optimiser.param_groups:
            group["lr"] = LEARNING_RATE * (1 - step / steps)
        optimiser.zero_grad()
        _loss(weights, batches[step % len(batches)]).backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
        optimiser.step()
        progress("training", step + 1, steps)
    rounded: dict[str, Array] = {
        k: v.detach().double().numpy().round(3) for k, v in weights.items()
    }
    return LiteScorer(rounded)


def train(
    training_set: TrainingSet, seed: int = 0, progress: Progress = lambda *_: None
) -> LiteScorer:
    examples = []
    for row in training_set.train:
        examples.append(find_lost_items(row.pair))
        progress("reading rows", len(examples), len(training_set.train))
    model = fit(training_set.train, examples, seed, progress)
    margins = model.margins([row.pair for row in training_set.calibration])
    model.calibration = calibrate(*training_set, margins)
    model.card = card_for(*training_set, model.calibration, margins)
    return model
