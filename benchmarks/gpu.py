"""Time and memory on a GPU, with random weights in the real shapes. It needs no network."""

import contextlib
import gc
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import transformers
from parts import memrm_speed
from parts.report import arguments, finish

from memgym_envs import rm
from memgym_envs.memory_spaces.messages import transcript
from memgym_envs.rm.lm import causal, lora
from memgym_envs.rm.lm.backbone import WEIGHTS, Backbone
from memgym_envs.rm.rows import Row
from memgym_envs.rm.training_set import TrainingSet
from memgym_envs.training import Setup, run
from memgym_envs.training.batches import TrainingSample
from memgym_envs.training.grpo_batches import GrpoBatches
from memgym_envs.training.settings import PRESETS, TrainingSettings

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
from random_models import learnt_tokenizer, save_random, save_random_memrm

_SIZES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
SHAPES = {"1.7b": (2048, 6144, 28, 16), "4b": (2560, 9728, 36, 32), "8b": (4096, 12288, 36, 32)}
# A tokenizer of this size, learnt on the events, splits them about as finely as a real one.
LEARNT_TOKENS = 2000
TURNS = 3
COMPARED = 8  # summaries


def random_qwen3(folder, preset, pairs):
    config = transformers.Qwen3Config(
        vocab_size=151_936,
        num_key_value_heads=8,
        head_dim=128,
        max_position_embeddings=40_960,
        tie_word_embeddings=preset != "8b",
        **dict(zip(_SIZES, SHAPES[preset], strict=True)),
    )
    texts = [" Y N" * 999, Path(__file__).parents[1].joinpath("README.md").read_text()]
    tokenizer = learnt_tokenizer(texts + [transcript(each) for each, _ in pairs], LEARNT_TOKENS)
    return save_random(folder, config, tokenizer, "cuda", torch.bfloat16)


def encoder_scoring(folder, device):
    """Events a second in one batch, and how far a score is from what it is alone on a CPU."""
    events = memrm_speed.events_by_kind()
    texts = [transcript(after) for pairs in events.values() for _, after in pairs]
    scorer, found = rm.load(checkpoint := save_random_memrm(folder, texts), device), {}
    scorer.score(events["summaries"][-1:])  # loads the model
    for name, pairs in events.items():
        seconds, p_safe = memrm_speed.timed(scorer.score, pairs[:-1])
        found[f"{name} a second"] = 1 / seconds
    on_cpu = rm.load(checkpoint, "cpu")
    alone = [on_cpu.score([pair])[0] for pair in events["summaries"][:COMPARED]]
    return found | {"most_moved": float(np.abs(p_safe[:COMPARED] - alone).max())}


def scoring(base, weights):
    backbone = Backbone(base, "cuda", weights, in_fp32=weights != "bf16")
    scorer = causal.CausalScorer(lambda: backbone, causal.LoraSettings(), "untrained", "cuda")
    return memrm_speed.measure(scorer, [], None)


def scorer_training(base, pairs, out):
    """`memgym rm train` at its defaults, but for the number of steps."""
    rows = [Row(*pair, frozenset(), f"task-{n}", "DR", n % 2 == 0) for n, pair in enumerate(pairs)]
    times = []

    def note(stage, *_):
        times.extend([time.perf_counter()] * stage.startswith("training"))

    lora.train(TrainingSet(rows, rows), causal.LoraSettings(base=base, steps=4), out, progress=note)
    return {"step_seconds": float(np.median(np.diff(times)))}


class Forced(GrpoBatches):
    """Random weights earn nothing, and a step with no advantage would skip its backward pass."""

    def step(self, number, policy, earlier):
        began = time.perf_counter()
        samples, figures = super().step(number, policy, earlier)
        segments = [each.segment for each in samples]
        figures["rollout_seconds"] = time.perf_counter() - began
        figures["tokens"] = sum(len(s.prompt_ids) + len(s.completion_ids) for s in segments)
        signed = [[(-1.0) ** n] * len(each.completion_ids) for n, each in enumerate(segments)]
        return list(map(TrainingSample, segments, signed)), figures


def grpo(base, preset, out):
    """The second step of the preset on DR, with episodes of `TURNS` replies."""
    settings, times = TrainingSettings(**PRESETS[preset] | {"model": base, "steps": 2}), []
    setup = Setup(
        "MemGym/DR-v0", {"difficulty": "medium", "max_steps": TURNS, "max_memory_steps": TURNS - 1}
    )

    def note(_):
        times.append(time.perf_counter())

    with contextlib.closing(Forced(setup, settings)) as batches:
        last = run.train(batches, settings, out, {}, progress=note)[-1]
    shown = ("rollout_seconds", "tokens", "sampled_tokens", "logprob_drift", "grad_norm")
    return {"step_seconds": times[1] - times[0]} | {name: last[name] for name in shown}


def main():
    parser = arguments(__doc__)
    parser.add_argument("--preset", choices=SHAPES, default="1.7b")
    parser.add_argument("--parts", default="memrm,scoring,training,grpo")
    given = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("This needs a CUDA device, and torch finds none.")
    began = time.perf_counter()
    figures = {"card": torch.cuda.get_device_name(), "torch": torch.__version__}

    def measure(name, work, *inputs):
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        found = work(*inputs) | {"peak_gib": torch.cuda.max_memory_allocated() / 2**30}
        print(name, found, file=sys.stderr)
        figures.update({f"{name}, {key}": value for key, value in found.items()})

    with tempfile.TemporaryDirectory() as scratch:
        if "memrm" in given.parts:
            measure("memrm", encoder_scoring, Path(scratch, "encoder"), "cuda")
        pairs = memrm_speed.events()
        base = random_qwen3(Path(scratch, "base"), given.preset, pairs)
        for weights in WEIGHTS if "scoring" in given.parts else ():
            measure(f"scoring in {weights}", scoring, base, weights)
        if "training" in given.parts:
            measure("training a scorer", scorer_training, base, pairs, Path(scratch, "memrm"))
        if "grpo" in given.parts:
            measure("GRPO", grpo, base, given.preset, Path(scratch, "grpo"))
    figures["minutes"] = (time.perf_counter() - began) / 60
    # Scoring in bf16 gives up this guarantee.
    moved = [v for name, v in figures.items() if name.endswith("most_moved") and "bf16" not in name]
    targets = {"no score moves by over 0.001 with its batch": max(moved) <= 1e-3} if moved else {}
    finish(figures, targets, given.json)


if __name__ == "__main__":
    main()
