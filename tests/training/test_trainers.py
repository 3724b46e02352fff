"""Real optimiser steps through TRL, on a tiny Qwen3 and on SmolLM2."""

import contextlib
import json
import shutil
from types import SimpleNamespace

import pytest
import torch
from quick_grpo import CHATTER, Prompted, quick, run
from random_models import TINY_QWEN3
from safetensors.torch import load_file
from servers import SMOL, tiny
from transformers import AutoTokenizer
from trl.chat_template_utils import qwen3_chat_template

from memgym_envs import models
from memgym_envs.rm.lm.backbone import load_causal
from memgym_envs.training import (
    Rollout,
    Sample,
    Sampler,
    group_advantages,
    segments,
)
from memgym_envs.training.batches import TrainingSample
from memgym_envs.training.grpo_batches import LEAST_SPREAD, GrpoBatches
from memgym_envs.training.grpo_trainer import SegmentTrainer
from memgym_envs.training.memcalib_batches import MemCalibBatches
from memgym_envs.training.run import train
from memgym_envs.training.settings import PRESETS, TrainingSettings


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    answers = MemCalibBatches(TrainingSettings())
    texts = [answers.row(task).prompt_without() for task in answers.task_ids[:20]]
    # On a CPU, TRL's time goes with the size of the vocabulary.
    return tiny(tmp_path_factory.mktemp("qwen3"), texts=texts, **TINY_QWEN3)


def adapter(folder):
    return load_file(folder / "adapter_model.safetensors")


@pytest.mark.parametrize("weights", ["fp32", "nf4"])
def test_training_sees_the_log_probabilities_of_sampling_across_rewrites(base, tmp_path, weights):
    steps = run(quick(base, temperature=0.7, beta=0.1, weights=weights), tmp_path)
    assert all(step["segments_per_episode"] >= 2 and step["grad_norm"] > 0 for step in steps)
    assert max(step["logprob_drift"] for step in steps) < (1e-4 if weights == "fp32" else 0.05)
    assert steps[0]["kl"] == 0 < steps[1]["kl"]
    assert any(tensor.any() for name, tensor in adapter(tmp_path).items() if "lora_B" in name)
    record = json.loads((tmp_path / "training.json").read_text())
    assert (record["format"], record["version"], record["steps"]) == ("memgym-training", 1, steps)


def test_the_drift_exposes_a_trainer_that_ignores_rewrites(base, tmp_path, monkeypatch):
    def glued(rollout):
        first, *others = segments(rollout)
        for each in others:
            first.completion_ids += each.completion_ids
            first.loss_mask += each.loss_mask
            first.logprobs += each.logprobs
        return [first]

    monkeypatch.setattr("memgym_envs.training.grpo_batches.segments", glued)
    assert run(quick(base, steps=1), tmp_path)[0]["logprob_drift"] > 0.1


class Fixed:
    """Rewards one reply and blames another, after prompts of unlike lengths."""

    replies = (([5, 6, 7], [11, 12], 1.0), ([5, 6, 7, 8, 9], [13, 14, 15], -1.0))

    def __init__(self):
        self.scores = []

    def step(self, number, policy, earlier):
        rows = [segments(Rollout("e", [Sample(p, ids)]))[0] for p, ids, _ in self.replies]
        self.scores.append(policy.score(rows))
        signs = [[sign] * len(ids) for _, ids, sign in self.replies]
        return list(map(TrainingSample, rows, signs)), {}


def test_steps_follow_the_advantages_however_rows_are_batched(base, tmp_path):
    together, apart = Fixed(), Fixed()
    first = train(together, quick(base), tmp_path / "a", {}, device="cpu")
    second = train(apart, quick(base, tokens_per_pass=1), tmp_path / "b", {}, device="cpu")
    before, after = ([sum(row) for row in scores] for scores in together.scores)
    assert after[0] > before[0]
    assert after[1] < before[1]
    assert apart.scores[0] == [pytest.approx(row, abs=1e-5) for row in together.scores[0]]
    assert first[0]["loss"] == pytest.approx((3 - 2) / 5)
    assert second[0]["grad_norm"] == pytest.approx(first[0]["grad_norm"], rel=1e-4)


def test_a_killed_run_resumes_to_the_same_weights(base, tmp_path):
    settings = quick(base, steps=3)
    whole = run(settings, tmp_path / "whole")

    def kill(figures):
        if figures["step"] == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(settings, out := tmp_path / "cut", progress=kill)
    (out / "checkpoint-2" / "trainer_state.json").unlink()  # it is put in place last
    with pytest.raises(ValueError, match=r"seed was 0 and is 1.*--restart"):
        run(quick(base, seed=1), out)
    redone = []
    resumed = run(settings, out, progress=redone.append)
    assert [step["step"] for step in redone] == [2, 3]
    assert [step["reward"] for step in resumed] == [step["reward"] for step in whole]
    torch.testing.assert_close(adapter(out), adapter(tmp_path / "whole"))
    assert run(settings, out) == resumed
    with pytest.raises(ValueError, match="is a LoRA adapter"):
        run(quick(str(out)), tmp_path / "more")
    with pytest.raises(ValueError, match="is an input"):
        run(quick(base), out, restart=True, about={"start": out / "checkpoint-3"})
    (notes := out / "checkpoint-3" / "notes.txt").write_text("mine")
    (copied := out / "adapter_best.safetensors").write_text("mine")
    assert len(run(quick(base, rank=0, steps=1), out, restart=True)) == 1
    assert (notes.read_text(), copied.read_text()) == ("mine", "mine")
    assert list(notes.parent.iterdir()) == [notes] and not (out / "checkpoint-2").exists()
    assert not list(out.glob("adapter_[cm]*"))


def test_a_thinking_template_is_kept_steady_and_saved_as_it_was_used(base, tmp_path):
    folder = shutil.copytree(base, tmp_path / "qwen3")
    (folder / "chat_template.jinja").write_text(qwen3_chat_template)
    run(quick(str(folder), steps=1), tmp_path / "out")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "out")
    turns = [{"role": role, "content": "Hi"} for role in ("user", "assistant", "user")]
    first, second = (
        tokenizer.apply_chat_template(turns[:n], tokenize=False, add_generation_prompt=True)
        for n in (1, 3)
    )
    assert first.endswith("</think>\n\n")
    assert second.startswith(first + "Hi")


def test_a_hair_of_shaping_is_no_full_advantage():
    assert abs(group_advantages([-0.069, -0.066], LEAST_SPREAD)).max() < 0.02
    assert group_advantages([0, 1], LEAST_SPREAD) == pytest.approx([-1, 1], abs=1e-4)


def test_the_route_to_vllm_syncs_weights_and_keeps_its_log_probabilities(base, tmp_path):
    """TRL's side of that route is real. The engine, which needs a GPU, is a stand-in."""
    model, tokenizer = load_causal(base, "cpu", "fp32")
    with contextlib.closing(GrpoBatches(CHATTER, settings := quick(base))) as source:
        trainer, syncs = SegmentTrainer(model, tokenizer, source, settings, tmp_path), []

        def generate(prompts, num_generations, **_):
            found = Sampler(trainer.model, tokenizer, 6)(prompts * num_generations)
            logprobs = [[[value - 0.25] for value in each.logprobs] for each in found]
            return prompts, [each.ids for each in found], logprobs, None, None

        trainer.vllm_generation = SimpleNamespace(
            generate=generate, sync_weights=lambda: syncs.append(trainer.state.global_step)
        )
        trainer.use_vllm, trainer._last_loaded_step = True, -1
        trainer.train()
    assert syncs == [0, 1]
    assert trainer.args.per_device_train_batch_size * trainer.args.steps_per_generation == 3
    latest = trainer.state.log_history[-1]
    assert latest["sampling/sampling_logp_difference/mean"] == pytest.approx(0.25, abs=1e-3)


def test_the_command_trains_smollm2_and_the_result_can_be_played(memgym, tmp_path):
    small = ["--with", "group_size=2", "--with", "max_tokens=8", "--set", "max_steps=5"]
    track = ["--env", "worlds:chatter", "--seat", "none"]
    said = memgym("train", "grpo", *track, "--preset", "CPU", "--steps", 1, *small, "--out", "out")
    [step] = json.loads((tmp_path / "out" / "training.json").read_text())["steps"]
    assert step["segments_per_episode"] >= 2
    assert step["logprob_drift"] < 1e-3
    assert "hf:out" in said
    model = models.load(f"hf:{tmp_path / 'out'}", temperature=0, max_tokens=4)
    assert model.chat([{"role": "user", "content": "Hello"}]).text


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["grpo", "--preset", "70b"], "Use 1.7b, 4b, 8b, cpu"),
        (["grpo", "--with", "group_size=1"], "group_size"),
        (["grpo", "--with", "speed=9"], "speed"),
        (["grpo", "--seat", "windo"], "window"),
        (["grpo", "--scorer", "ltie"], "no scorer 'ltie'"),
        (["memcalib", "--method", "ppo"], "memcalib, gdpo, grpo"),
        (["memcalib", "--set", "mode=files"], "not mode"),
    ],
)
def test_bad_settings_are_refused_before_a_model_is_loaded(memgym, words, complaint):
    assert complaint in memgym("train", *words, status=1)


def test_every_preset_is_valid():
    assert {TrainingSettings(**each).model for each in PRESETS.values()} >= {SMOL, "Qwen/Qwen3-8B"}


@pytest.mark.parametrize("method", ["memcalib", "gdpo", "grpo"])
def test_memcalib_trains_with_each_method(base, tmp_path, method):
    settings = quick(base, groups=2)
    steps = train(Prompted(settings, method), settings, tmp_path, {}, device="cpu")
    assert all(step["grad_norm"] > 0 and step["logprob_drift"] < 1e-4 for step in steps)
    assert (steps[0]["levels"] > 1) == (method == "memcalib")


def test_moving_thresholds_outlast_a_kill(base, tmp_path):
    settings = quick(base, groups=2, max_tokens=100)
    whole = train(MemCalibBatches(settings), settings, tmp_path, {}, device="cpu")
    shutil.rmtree(tmp_path / "checkpoint-2")
    resumed = train(MemCalibBatches(settings), settings, tmp_path, {}, device="cpu")
    first, second, again = (
        [value for name, value in step.items() if name.startswith("threshold/")]
        for step in (*whole, resumed[1])
    )
    assert 0.02 < max(first) < max(second)
    assert again == second


def test_the_memcalib_command(memgym, base, tmp_path):
    flags = ["--preset", "cpu", "--model", base, "--steps", 1, "--with", "max_tokens=4"]
    assert "scs went from" in memgym("train", "memcalib", *flags, "--method", "GDPO")
    record = json.loads((tmp_path / "runs/memcalib/training.json").read_text())
    assert (record["settings"]["method"], record["settings"]["beta"]) == ("gdpo", 0.01)
