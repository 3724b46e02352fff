"""Scoring, beside one forward pass over the whole context for each event, on the same model."""

import itertools
import time

import numpy as np
import torch

from memgym_envs.harness.episodes import bare, play
from memgym_envs.harness.factory import make_env, reasoner_for
from memgym_envs.harness.labelling.written import written_rows
from memgym_envs.harness.runs import NO_MODELS
from memgym_envs.memory_spaces.messages import text_of, transcript
from memgym_envs.rm.evaluation.metrics import auroc
from memgym_envs.rm.lm.batching import Engine
from memgym_envs.rm.lm.prompts import LABELS, ScorerPrompt, render
from memgym_envs.rm.training_set import sample
from memgym_envs.wrappers import Hooks

EVENTS = 32
WHOLE_PASSES = 4  # on a CPU, where each takes many seconds
UNCUT_ROWS = 120


def events(strategy="summary", difficulty="medium"):
    """Of DR episodes at the default budget, in the order in which they happen."""
    changes, options = [], {"split": "test", "difficulty": difficulty}
    with make_env("MemGym/DR-v0", options, strategy, NO_MODELS) as env:
        bare(env).attach("events", Hooks(watch=lambda turn: changes.extend(turn.changes)))
        for seed in range(EVENTS):
            if len(changes) < EVENTS:
                reasoner = reasoner_for("MemGym/DR-v0", strategy, env, NO_MODELS)
                play(env, reasoner, *env.reset(seed=seed))
    return [change.pair() for change in changes[:EVENTS]]


def events_by_kind():
    """Of DR at its defaults, and last, model-written summaries of spans of our own tracks."""
    kinds = {"drops": "none", "extracts": "summary", "notes": "self"}
    found = {name: events(strategy, "standard") for name, strategy in kinds.items()}
    rows = (row for own in written_rows(None) for row in own if row.method == "faithful")
    return found | {"summaries": [row.pair for row in itertools.islice(rows, EVENTS)]}


def whole(pair, backbone):
    """The context before, and then whatever is new."""
    before, after = pair
    new = [message for message in after if message not in before]
    return backbone.encode(transcript([*before, *new]) + "\nSafe?")[-backbone.window :]


def timed(work, items):
    """Seconds for each item, and the results."""
    began = time.perf_counter()
    results = work(items)
    return (time.perf_counter() - began) / len(items), np.array(results)


def cost_of_cutting(scorer, rows, progress):
    """AUROC at the checkpoint's length and at four times that, on rows that only the first cuts."""
    encode, chosen, room = scorer.engine.backbone.encode, [], 4 * scorer.settings.max_tokens
    for row in sample(rows, 3000):
        if sum(len(text_of(each)) for each in row.before) < 40 * room:
            long, longer = (render(row.pair, encode, n * room) for n in (1, 8))
            said = scorer.engine.backbone.tokenizer.decode
            if said(long.rest).partition("Lost:")[2] == said(longer.rest).partition("Lost:")[2]:
                chosen += [(row, long)] * (long != scorer.prompt(row.pair))
    chosen = sample(chosen, UNCUT_ROWS)
    if len({row.harmful for row, _ in chosen}) < 2:
        return {"rows": len(chosen)}
    harmful, uncut = np.array([float(row.harmful) for row, _ in chosen]), []
    for _, prompt in chosen:
        uncut += scorer.engine.margins([ScorerPrompt((), prompt.tokens)])
        progress("uncut prompts", len(uncut), len(chosen))
    return {
        "rows": len(chosen),
        "tokens_uncut": float(np.mean([len(prompt.tokens) for _, prompt in chosen])),
        "auroc_cut": auroc(harmful, -scorer.margins([row.pair for row, _ in chosen])),
        "auroc_uncut": auroc(harmful, -np.array(uncut)),
    }


def measure(scorer, rows, progress):
    backbone, pairs = scorer.engine.backbone, events()
    yes, no = (backbone.encode(label)[-1] for label in LABELS)

    @torch.inference_mode()
    def one_by_one(sequences):
        passes = (backbone.model(torch.tensor([s], device=backbone.device)) for s in sequences)
        return [float(each.logits[0, -1, yes] - each.logits[0, -1, no]) for each in passes]

    prompts = [scorer.prompt(pair) for pair in pairs]
    every = EVENTS // WHOLE_PASSES if backbone.device == "cpu" else 1
    contexts = [whole(pair, backbone) for pair in pairs[::every]]
    one_by_one([prompts[0].tokens])  # warms up
    peer, _ = timed(one_by_one, contexts)
    short, _ = timed(one_by_one, [prompt.tokens for prompt in prompts])
    batched, fast = timed(Engine(backbone).margins, prompts)
    scorer.engine = Engine(backbone)
    ours, _ = timed(scorer.score, pairs)
    with torch.inference_mode():  # the model's own head rounds its logits in bf16
        plain = np.array([float(backbone.margins([each.tokens])[0]) for each in prompts])
    p_safe = scorer.calibration.p_safe
    return {
        "whole_tokens": float(np.mean([len(each) for each in contexts])),
        "prompt_tokens": float(np.mean([len(each.tokens) for each in prompts])),
        "whole_seconds": peer,
        "our_seconds": ours,
        "shorter_input": peer / short,
        "batching_and_prefixes": short / batched,
        "overall": peer / ours,
        "most_moved": float(np.abs(p_safe(plain) - p_safe(fast)).max()),
        **(cost_of_cutting(scorer, rows, progress) if "trained_on" in scorer.card else {}),
    }
