"""Everything that takes a CUDA device, on random weights. Nothing here needs the network."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import quick_grpo
import quick_lora
import torch
from random_models import TINY_QWEN3, save_random_encoder, save_random_memrm
from servers import tiny

from memgym_envs import models, rm
from memgym_envs.harness.labelling.written import written_rows
from memgym_envs.memory_spaces.messages import transcript
from memgym_envs.rm.encoder import training
from memgym_envs.rm.encoder.scorer import EncoderSettings
from memgym_envs.rm.evaluation.metrics import evaluate
from memgym_envs.rm.lm import lora
from memgym_envs.rm.lm.backbone import Backbone
from memgym_envs.rm.lm.batching import Engine
from memgym_envs.rm.lm.prompts import ScorerPrompt
from memgym_envs.rm.rows import in_split
from memgym_envs.rm.training_set import TrainingSet, choose_training_set
from memgym_envs.training.run import train
from memgym_envs.training.sft_trainer import train_adapter
from memgym_envs.wrappers import VectorMemRMReward

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")]
ROWS = quick_lora.easy_rows()


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    texts = [Path(__file__).read_text(), Path(quick_lora.__file__).read_text(), " Y N" * 99]
    return tiny(tmp_path_factory.mktemp("qwen3"), texts=texts, **TINY_QWEN3)


@pytest.fixture(scope="module", params=["nf4", "bf16"])
def checkpoint(request, base, tmp_path_factory):
    folder = tmp_path_factory.mktemp("memrm")
    lora.train(choose_training_set(ROWS), quick_lora.quick(base, weights=request.param), folder)
    return folder


def test_a_scorer_learns_and_the_cpu_agrees_with_it(checkpoint):
    scorer, unseen = rm.load(checkpoint), in_split(ROWS, "test")
    pairs = [row.pair for row in unseen]
    assert scorer.device == "cuda"
    assert evaluate(unseen, scorer.score(pairs))["auroc"] > 0.95
    assert rm.load(checkpoint, "cpu").score(pairs) == pytest.approx(scorer.score(pairs), abs=0.05)


@pytest.fixture(scope="module")
def written():
    return [row for rows in written_rows(None) for row in rows][:80]


def test_memrm_gives_in_a_batch_what_it_gives_on_a_cpu(written, tmp_path):
    folder = save_random_memrm(tmp_path, [transcript(row.after) for row in written])
    scorer, pairs = rm.load(folder), [row.pair for row in written[:20]]
    assert scorer.device == "cuda"
    assert rm.load(folder, "cpu").score(pairs) == pytest.approx(scorer.score(pairs), abs=1e-3)


def test_memrm_trains(written, tmp_path):
    base = save_random_encoder(tmp_path / "base", [transcript(row.after) for row in written])
    settings = EncoderSettings(base=base, steps=60, learning_rate=0.01)
    run = training.train(TrainingSet(written, written), settings, tmp_path / "out")["run"]
    assert run["device"].startswith("cuda") and sum(run["losses"][-10:]) < sum(run["losses"][:10])


def test_a_full_card_halves_the_batch(base):
    backbone = Backbone(base, "cuda", "fp32")
    draws = np.random.default_rng(0).integers(3, 900, (64, 512)).tolist()
    prompts = [ScorerPrompt((), tuple(tokens)) for tokens in draws]
    expected, engine = Engine(backbone).margins(prompts), Engine(backbone)
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 40e6
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        assert engine.margins(prompts) == pytest.approx(expected, abs=1e-3)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert engine.batches.most_tokens < 64 * 512


def test_one_scorer_on_the_card_shapes_an_async_vector(checkpoint):
    def scores(mode):
        envs = VectorMemRMReward(gym.make_vec("Test/Echo-v0", 2, mode), checkpoint)
        with contextlib.closing(envs):
            envs.reset(seed=0)
            steps = [envs.step({"task": (c, c)}) for c in ("look", "big 900", "big 900")]
        return [event["p_safe"] for step in steps for event in step[4]["condensations"][0]]

    assert (expected := scores("sync"))
    assert scores("async") == pytest.approx(expected, abs=1e-3)


def test_each_forked_worker_loads_its_own_scorer(checkpoint):
    """In a new process, since this one has started CUDA."""
    code = (
        "import sys, functools, gymnasium as gym\n"
        "from memgym_envs.wrappers import MemRMReward\n"
        "shaped = functools.partial(MemRMReward, scorer=sys.argv[1])\n"
        "envs = gym.make_vec('MemGym/CodeQA-v0', 2, 'async', wrappers=[shaped], budget=1500)\n"
        "envs.reset(seed=0)\n"
        "steps = [envs.step({'task': ('open', 'open')}) for _ in range(4)]\n"
        "print(sum('p_safe' in e for step in steps for e in step[4]['condensations'][0]))"
    )
    assert int(subprocess.check_output([sys.executable, "-c", code, checkpoint])) > 0


@pytest.mark.parametrize(("weights", "rank"), [("bf16", 4), ("nf4", 4), ("bf16", 0), ("fp32", 4)])
def test_grpo_trains_and_resumes_and_its_result_plays(base, tmp_path, weights, rank):
    settings = quick_grpo.quick(base, weights=weights, rank=rank, beta=0.1)
    first = quick_grpo.run(settings, tmp_path, "auto")
    steps = quick_grpo.run(settings.model_copy(update={"steps": 3}), tmp_path, "auto")
    assert steps[:2] == first and len(steps) == 3
    assert all(step["grad_norm"] > 0 and step["logprob_drift"] < 0.2 for step in steps)
    model = models.load(f"hf:{tmp_path}", temperature=0, max_tokens=4)
    assert model.chat([{"role": "user", "content": "Hello"}]).text


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="It needs two cards")
def test_grpo_stays_on_the_second_card(base, tmp_path):
    before = torch.cuda.memory_allocated(0)
    torch.cuda.reset_peak_memory_stats(0)
    with torch.cuda.device(0):  # training makes its card the current one
        steps = quick_grpo.run(quick_grpo.quick(base, vllm_share=0), tmp_path, "cuda:1")
    assert steps[0]["grad_norm"] > 0 and torch.cuda.max_memory_allocated(0) == before


def test_memcalib_rl_trains(base, tmp_path):
    settings = quick_grpo.quick(base, weights="bf16", groups=2)
    steps = train(quick_grpo.Prompted(settings), settings, tmp_path, {})
    assert all(step["grad_norm"] > 0 and step["logprob_drift"] < 0.2 for step in steps)
    assert steps[0]["levels"] > 1


@pytest.mark.parametrize("weights", ["nf4", "bf16"])
def test_supervised_training_lowers_the_loss(base, tmp_path, weights):
    example = {
        "prompt": [{"role": "user", "content": "Go"}],
        "completion": [{"content": "It rains"}],
    }
    settings = {"device": "auto", "weights": weights, "modules": "all", "rank": 8, "seed": 0}
    settings |= {"epochs": 2, "learning_rate": 0.01, "batch": 2}
    train_adapter(base, [example] * 16, tmp_path, settings, lambda *_: None)
    steps = json.loads((tmp_path / "training.json").read_text())["steps"]
    assert steps[-1]["loss"] < 0.8 * steps[0]["loss"]
