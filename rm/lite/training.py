"""Training `lite` from labelled rows."""

import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from memgym_envs.memory_spaces.literals import literals
from memgym_envs.rm.calibration import Array, calibrate
from memgym_envs.rm.lite.features import LostItems, find_lost_items
from memgym_envs.rm.lite.scorer import MIN_RISK, LiteScorer, discount, item_risks, shapes
from memgym_envs.rm.model_card import card_for
from memgym_envs.rm.rows import OMISSIONS, WRITTEN, Row
from memgym_envs.rm.training_set import TrainingSet, evened
from memgym_envs.utils.imports import require
from memgym_envs.utils.journal import Progress

WIDTHS = {"literal": 32, "statement": 48, "fate": 24}
STEPS = 2000
EPOCHS = 30  # at most, where the rows are few
BATCH = 128
LEARNING_RATE = 0.01
WEIGHT_DECAY = 0.05
LEXICON_DECAY = 6.0
LEAST_NEED, COVERAGE = 0.1, (1.5, 1.5)
DOUBT = 0.25  # the risk of a note in its own words, which patterns cannot check
LIVE = 2.0  # the weight of a row from a live episode, since logs give theirs far more cheaply
SALIENCE = 1.0  # the weight of the writers' marks in the loss
_FIRST_LOGIT = -5.0  # most items are never needed


class _Batch(NamedTuple):
    lost_items: LostItems  # of tensors
    owners: Any  # each item's row
    blamed: Any  # for each item, whether it may be the cause of its row's harm
    salient: Any  # and whether the writer of a faithful summary marked it as needed
    harmful: Any
    has_claims: Any
    weights: Any
    omits: Any  # whether a row's harm is known to come from what its summary leaves out


def _named(row: Row, lost_items: LostItems) -> list[bool]:
    """Whether each item is among what the row says was needed."""
    names, count = set(row.needed).union(*map(literals, row.needed)), len(lost_items.literals)
    found = [name in names for name in lost_items.items[:count]]
    return found + [any(e in t or t in e for e in row.needed) for t in lost_items.items[count:]]


def _blamed(row: Row, lost_items: LostItems) -> list[bool]:
    """Where a harmful row says what was needed, the other items were not."""
    if not row.harmful or row.distorts:
        return [False] * len(lost_items.items)
    found, count = _named(row, lost_items), len(lost_items.literals)
    if row.reasoner == "logged" and row.method == "drop" and any(found[:count]):
        return found[:count] + [False] * (len(found) - count)  # a later call used the value itself
    return found if any(found) else [True] * len(found)


def _salient(row: Row, lost_items: LostItems) -> list[bool]:
    if row.kind != WRITTEN or row.harmful:
        return [False] * len(lost_items.items)
    return [False] * (count := len(lost_items.literals)) + _named(row, lost_items)[count:]


def _weight(row: Row) -> float:
    return 1.0 if row.kind == WRITTEN or row.reasoner == "logged" else LIVE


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
        stacked("covered")[order],
    )

    def by_item(flags: Callable[[Row, LostItems], list[bool]]) -> Any:
        found = [flag for pair in zip(rows, examples, strict=True) for flag in flags(*pair)]
        return torch.tensor(np.array(found, bool)[order])

    return _Batch(
        whole,
        torch.tensor(np.repeat(np.arange(len(rows)), sizes)[order]),
        by_item(_blamed),
        by_item(_salient),
        torch.tensor([row.harmful for row in rows]),
        torch.tensor([bool(each.claims) for each in examples]),
        torch.tensor(list(map(_weight, rows))),
        torch.tensor([row.kind == WRITTEN and row.method in OMISSIONS for row in rows]),
    )


def _loss(weights: dict[str, Any], batch: _Batch) -> Any:
    """A noisy-OR: a row is harmful if any of its items causes harm."""
    torch = require("torch", "rm")
    needs, lost, misleads = item_risks(torch, weights, batch.lost_items)

    def by_row(values: Any, owners: Any = batch.owners) -> Any:
        return torch.zeros(len(batch.harmful)).index_add(0, owners, values)

    blamed, others = (by_row(needs * lost * each) for each in (batch.blamed, ~batch.blamed))
    factor = discount(torch, weights, blamed + others, by_row(needs))
    misleading = by_row(misleads, batch.owners[batch.lost_items.traced])
    misleading = misleading + weights["doubt"].clip(0) * batch.has_claims
    blamed = factor * blamed + MIN_RISK + misleading * ~batch.omits
    by_item = factor * others + torch.where(batch.harmful, -(-(-blamed).expm1()).log(), blamed)
    # Items are needed together, so the sum of their risks has to be fitted to the rows as well.
    odds = (blamed + factor * others).log()
    entropy = torch.nn.functional.softplus(torch.where(batch.harmful, -odds, odds))
    # Writers' marks say which statements of a span matter most, though not how much.
    is_statement = torch.arange(len(needs)) >= len(batch.lost_items.literals)
    shares = (needs + 1e-6) / by_row((needs + 1e-6) * is_statement)[batch.owners].clip(1e-6)
    surprise = by_row(-shares.log() * batch.salient) / by_row(batch.salient.float()).clip(1)
    return ((by_item + entropy) * batch.weights + SALIENCE * surprise).mean()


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
    weights["doubt"] += 0.5
    decays = {name: WEIGHT_DECAY * (each.dim() == 2) for name, each in weights.items()}
    decays |= dict.fromkeys(("lexicon", "task_lexicon"), LEXICON_DECAY)
    groups = [
        {"params": [weights[k].requires_grad_()], "weight_decay": v} for k, v in decays.items()
    ]
    # Chosen on the calibration split. Templates that lie in the same words would teach no coverage.
    weights |= {"least_need": torch.tensor(LEAST_NEED), "coverage": torch.tensor(COVERAGE)}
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
    # Half of the written rows are bad, and far fewer of the summaries that agents really write.
    weights["doubt"] = torch.tensor(DOUBT)
    rounded: dict[str, Array] = {
        k: v.detach().double().numpy().round(3) for k, v in weights.items()
    }
    return LiteScorer(rounded)


def train(
    training_set: TrainingSet, seed: int = 0, progress: Progress = lambda *_: None
) -> LiteScorer:
    examples, rows = {}, [*training_set.train, *training_set.calibration]
    for done, row in enumerate(rows, 1):
        examples[id(row)] = find_lost_items(row.pair)
        progress("reading rows", done, len(rows))
    train = evened(training_set.train)
    held_out = [row for row in training_set.calibration if row.kind != WRITTEN]
    held_out = held_out or evened(training_set.calibration)
    model = fit(train, [examples[id(row)] for row in train], seed, progress)
    margins = model.margins_of(examples[id(row)] for row in held_out)
    model.calibration = calibrate(training_set.train, held_out, margins)
    model.card = card_for(training_set.train, held_out, model.calibration, margins)
    return model
