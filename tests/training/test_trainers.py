"""Real optimiser steps through TRL, on a tiny Qwen3 and on SmolLM2."""

import contextlib
import json
import shutil
import warnings
from types import SimpleNamespace

import pytest
import torch
from accelerate import PartialState
from engines import with_template
from quick_grpo import CHATTER, Prompted, quick, run
from safetensors.torch import load_file
from servers import SMOL
from transformers import AutoTokenizer, GenerationConfig
from trl import GRPOConfig
from trl.chat_template_utils import qwen3_chat_template

from memgym_envs import models
from memgym_envs.rm.lm.backbone import load_causal
from memgym_envs.training import (
    Rollout,
    Sample,
    Sampler,
    group_advantages,
    grpo_trainer,
    segments,
    sft_trainer,
)
from memgym_envs.training.batches import TrainingSample
from memgym_envs.training.grpo_batches import LEAST_SPREAD, GrpoBatches
from memgym_envs.training.grpo_trainer import SegmentTrainer, _config
from memgym_envs.training.memcalib_batches import MemCalibBatches
from memgym_envs.training.run import train
from memgym_envs.training.settings import PRESETS, TrainingSettings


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


def test_the_command_trains_smollm2_and_the_result_can_be_played(command, tmp_path):
    """One short turn, since its template and its vocabulary are what the tiny model lacks."""
    small = "--with group_size=2 --with max_tokens=4 --set max_steps=1 --set max_memory_steps=0"
    track = "--env worlds:chatter --seat none"
    said = command("train grpo --preset CPU --steps 1 --with beta=0.1 --out out", track, small)
    [step] = json.loads((tmp_path / "out" / "training.json").read_text())["steps"]
    assert step["logprob_drift"] < 1e-3
    assert "hf:out --seat none" in said
    model = models.load(f"hf:{tmp_path / 'out'}", temperature=0, max_tokens=4)
    assert model.chat([{"role": "user", "content": "Hello"}]).text


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("grpo --preset 70b", "Use 1.7b, 4b, 8b, cpu"),
        ("grpo --with group_size=1", "group_size"),
        ("grpo --with speed=9", "speed"),
        ("grpo --seat windo", "window"),
        ("grpo --scorer ltie", "no scorer 'ltie'"),
        ("grpo --segment-shaping", "Name a scorer too"),
        ("grpo --env dr=0,codeqa", "weight of MemGym/DR-v0 must be above 0"),
        ("grpo --env dr=most", "weight is a number"),
        ("grpo --env dr,DR=2", "twice"),
        ("grpo --env dr,codeqa --set swe.tickets=1", "names no track"),
        ("grpo --curriculum --set difficulty=starter", "no easier one"),
        ("grpo --eval-every 1 --set split=all", "trains on that"),
        ("grpo --model BASE --report-to tensorbored", "tensorbored is not supported"),
        ("memcalib --method ppo", "memcalib, gdpo, grpo"),
        ("memcalib --set mode=files", "not mode"),
    ],
)
def test_bad_settings_are_refused_before_a_model_is_loaded(command, base, words, complaint):
    with pytest.raises(ValueError, match=complaint):
        command("train", words.replace("BASE", base))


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


def test_the_memcalib_command(command, base, tmp_path):
    flags = f"--preset cpu --model {base} --steps 1 --with max_tokens=4 --method GDPO"
    said = command("train memcalib --eval-every 5 --with eval_episodes=3", flags)
    assert "scs went from" in said and "On held-out tasks: " in said
    record = json.loads((tmp_path / "runs/memcalib/training.json").read_text())
    assert (record["settings"]["method"], record["settings"]["beta"]) == ("gdpo", 0.01)
    assert [(each["step"], each["lost_episodes"]) for each in record["held_out"]] == [
        (0, 0),
        (1, 0),
    ]


@pytest.mark.parametrize(("weights", "rank"), [("fp32", 0), ("nf4", 4)])
def test_weights_move_at_a_small_rate_where_passes_are_in_bf16(base, tmp_path, weights, rank):
    """bf16 keeps 8 bits of a weight, so it would round away a step of 1e-5 on one of 0.1."""
    model, tokenizer = load_causal(base, "cpu", weights)
    for weight in model.parameters():
        weight.data = weight.data.bfloat16() if weight.is_floating_point() else weight.data
    settings = quick(base, rank=rank, learning_rate=1e-5, save_every=9)
    trainer = SegmentTrainer(model, tokenizer, Fixed(), settings, tmp_path)
    watched = "0.mlp.up_proj.lora_A.default.weight" if rank else "0.mlp.up_proj.weight"
    [weight] = (each for name, each in trainer.model.named_parameters() if name.endswith(watched))
    before = weight.detach().clone()
    trainer.train()
    assert trainer.args.bf16 and (weight != before).float().mean() > 0.9


def test_one_process_takes_the_card_that_it_was_given_of_two(base, tmp_path, monkeypatch, request):
    """The cards are stand-ins. tests/test_gpu.py has real ones."""
    current = []
    request.addfinalizer(PartialState._reset_state)  # accelerate keeps the device for the process
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", current.append)
    monkeypatch.setattr("accelerate.state.check_cuda_p2p_ib_support", lambda: True)
    model = SimpleNamespace(device=torch.device("cuda:1"), dtype=torch.float32)
    assert GRPOConfig(tmp_path, bf16=False).n_gpu == 2  # which TRL refuses
    with warnings.catch_warnings(action="error", category=FutureWarning):
        config = _config(quick(base), tmp_path, model)
    assert (config.n_gpu, config.device, current[-1]) == (1, model.device, model.device)
    assert config.activation_checkpointing


@pytest.mark.parametrize("start", [[], list(range(20, 60))], ids=["apart", "shared start"])
def test_a_reply_does_not_depend_on_its_batch(base, start):
    sampler = Sampler(*load_causal(base, "cpu", "fp32"), max_tokens=8)
    prompts, seeds = [[5, 6, 7], [5, 6, 7], [8, 9, 10, 11, 12]], [1, 2, 3]
    prompts = [start + each for each in prompts]
    together = sampler(prompts, seeds)
    for reply, prompt, seed in zip(together, prompts, seeds, strict=True):
        (alone,) = sampler([prompt], [seed])
        assert (reply.ids, reply.logprobs) == (alone.ids, pytest.approx(alone.logprobs, abs=1e-5))
    assert together[0].ids != together[1].ids


def test_reading_a_shared_start_once_leaves_the_gradient_as_it_is(base, tmp_path, monkeypatch):
    spared, real = [], grpo_trainer.read_shared

    def counted(*given):
        found = real(*given)
        spared.append(found[0])
        return found

    monkeypatch.setattr(grpo_trainer, "read_shared", counted)
    (shared,) = run(quick(base, steps=1), tmp_path / "shared")
    monkeypatch.setattr(grpo_trainer, "read_shared", lambda *_: (0, {}))
    (apart,) = run(quick(base, steps=1), tmp_path / "apart")
    assert max(spared) > 0 and apart["grad_norm"] > 0
    assert shared["grad_norm"] == pytest.approx(apart["grad_norm"], rel=1e-4)


@pytest.mark.parametrize(
    ("template", "stop", "taught"),
    [
        ("gemma", "<end_of_turn>", "<end_of_turn>"),
        ("gemma", "<|endoftext|>", "<|im_end|>"),  # its turn's end would not stop this model
        ("qwen3", "<|endoftext|>", "<|im_end|>"),
    ],
)
def test_supervised_replies_end_as_the_template_ends_a_turn(
    base, tmp_path, monkeypatch, template, stop, taught
):
    own, rows = shutil.copytree(base, tmp_path / "base"), []
    tokenizer = with_template(AutoTokenizer.from_pretrained(base), template)
    tokenizer.add_tokens(["<end_of_turn>"], special_tokens=True)
    tokenizer.save_pretrained(own)
    GenerationConfig(eos_token_id=tokenizer.encode(stop)).save_pretrained(own)
    monkeypatch.setattr(sft_trainer, "train_into", lambda t, *_: rows.extend(t.train_dataset))

    example = {"prompt": [{"role": "user", "content": "Go"}], "completion": [{"content": "Rain"}]}
    settings = {"device": "cpu", "weights": "fp32", "modules": "all", "rank": 2, "seed": 0}
    settings |= {"epochs": 1, "learning_rate": 0.01, "batch": 1}
    sft_trainer.train_adapter(str(own), [example], tmp_path / "out", settings, lambda *_: None)
    assert [tokenizer.decode(row["labels"]) for row in rows] == [f"Rain{taught}"]
