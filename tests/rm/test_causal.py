"""The language model's whole path, in NF4 on a tiny Qwen3 with random weights."""

import itertools
import json
import pickle
import shutil

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from quick_lora import easy_rows, quick
from random_models import TINY_QWEN3
from safetensors.torch import load_file
from servers import tiny
from worlds import make_echo, say

from memgym_envs import rm
from memgym_envs.cli.rm.train import train
from memgym_envs.harness.labelling import run, written
from memgym_envs.memory_spaces.model import ModelUnavailable
from memgym_envs.rm.evaluation.metrics import evaluate
from memgym_envs.rm.lm import lora, scorer_trainer
from memgym_envs.rm.lm.backbone import Backbone
from memgym_envs.rm.lm.batching import Engine
from memgym_envs.rm.lm.causal import CausalScorer, LoraSettings
from memgym_envs.rm.lm.prompts import LABELS, render
from memgym_envs.rm.lm.trainer import LoraTrainer
from memgym_envs.rm.rows import in_split
from memgym_envs.rm.training_set import choose_training_set
from memgym_envs.utils.json_files import FormatError
from memgym_envs.wrappers import MemRMReward


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tiny(tmp_path_factory.mktemp("qwen3"), **TINY_QWEN3)


@pytest.fixture(scope="module")
def trained(base, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    lora.train(choose_training_set(easy_rows()), quick(base), folder, "cpu")
    return folder


@pytest.fixture(scope="module")
def pairs(labelled):
    return [row.pair for row in rm.read_rows(labelled)[:40]]


def test_it_learns_in_nf4_and_its_checkpoint_stands_alone(trained, tmp_path):
    scorer = rm.load(shutil.copytree(trained, tmp_path / "moved"), "cpu")
    layers = {type(each).__name__ for each in scorer.engine.backbone.model.modules()}
    assert "Linear4bit" in layers
    unseen = in_split(easy_rows(), "test")
    p_safe = scorer.score([row.pair for row in unseen])
    report = evaluate(unseen, p_safe)
    assert report["auroc"] > 0.95 and report["ece"] < 0.15
    assert [p < scorer.threshold for p in p_safe] == [row.harmful for row in unseen]
    assert "`easy`" in (trained / "README.md").read_text()
    assert not (trained / ".training").exists()
    copy = pickle.loads(pickle.dumps(scorer))
    assert copy.score([unseen[0].pair]) == pytest.approx(p_safe[:1], abs=1e-4)
    assert rm.load(tmp_path / "moved", "cpu") is scorer


@pytest.mark.parametrize("has_bf16", [True, False])
def test_a_cpu_uses_bf16_only_to_train_and_only_if_it_has_it(base, monkeypatch, has_bf16):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_bf16})
    backbone, batch = Backbone(base, "cpu", "bf16"), [range(5, 45)]
    exact = Backbone(base, "cpu", "fp32").margins(batch)
    assert torch.equal(backbone.margins(batch), exact)
    backbone.model.train()
    assert torch.equal(backbone.margins(batch), exact) != has_bf16
    assert torch.allclose(backbone.margins(batch), exact, atol=0.05)


def test_scoring_in_nf4_leaves_the_model_able_to_learn(base):
    """Only a CPU with bf16 instructions has the kernel that would break this."""
    backbone, batch = Backbone(base, "cpu", "nf4"), [range(5, 45)]
    embeddings = backbone.model.get_input_embeddings().weight.requires_grad_()

    def gradient():
        return torch.autograd.grad(backbone.margins(batch).sum(), embeddings)[0]

    before = gradient()
    with torch.no_grad():
        backbone.margins(batch)
    assert torch.equal(gradient(), before)


def test_choosing_a_card_does_not_start_cuda(trained, monkeypatch):
    """This torch has no CUDA, so anything that started it would raise."""
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert CausalScorer.load(trained, "trained", "cuda").device == "cuda"
    with pytest.raises(ValueError, match="not usable"):
        CausalScorer.load(trained, "trained", "cuda:99")


def test_the_defaults_are_the_papers():
    settings = LoraSettings()
    assert (settings.base, settings.weights) == ("Qwen/Qwen3-1.7B-Base", "nf4")
    assert (settings.rank, settings.alpha, settings.steps) == (16, 32, 600)
    assert scorer_trainer.class_weights(easy_rows()) == {True: 1.5, False: 0.75}


def test_a_killed_run_ends_with_the_same_adapter(base, trained, tmp_path, monkeypatch):
    training_set, steps = choose_training_set(easy_rows()), []

    def kill(_stage, done, _total):
        if done == 12:
            raise KeyboardInterrupt

    monkeypatch.setattr(scorer_trainer, "SAVE_EVERY_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        lora.train(training_set, quick(base), tmp_path, "cpu", kill)
    with pytest.raises(FormatError, match="cut short"):
        rm.load(tmp_path)
    with pytest.raises(ValueError, match="other rows or settings"):
        lora.train(training_set, quick(base, rank=4), tmp_path, "cpu")
    lora.train(training_set, quick(base), tmp_path, "cpu", lambda _, done, __: steps.append(done))
    assert steps[0] == 13
    resumed, whole = (load_file(each / "adapter_model.safetensors") for each in (tmp_path, trained))
    assert all(torch.allclose(resumed[name], whole[name], atol=1e-6) for name in whole)
    steps.clear()
    card = lora.train(training_set, quick(base), tmp_path, "cpu", lambda *told: steps.append(told))
    assert card["run"]["steps"] > 12 and not steps


def test_minutes_end_the_schedule_sooner(base, tmp_path):
    card = lora.train(choose_training_set(easy_rows()), quick(base, minutes=1e-6), tmp_path, "cpu")
    assert card["run"]["steps"] == len(card["run"]["losses"]) == 1
    assert {file.suffix for file in tmp_path.glob("[!.]*")} == {".json", ".md", ".safetensors"}


def test_the_trainer_stays_on_the_models_device_among_many_gpus(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    model = torch.nn.Linear(1, 1, device="meta")
    model.device = model.weight.device
    trainer = LoraTrainer(model, tmp_path, lambda: None)
    assert trainer.args.device == trainer.accelerator.device == model.weight.device == model.device
    assert trainer.args.n_gpu == 1


def plain_margins(backbone, prompts):
    """One whole forward pass for each, with every logit."""
    yes, no = (backbone.encode(label)[-1] for label in LABELS)
    with torch.inference_mode():
        last = [backbone.model(torch.tensor([p.tokens])).logits[0, -1] for p in prompts]
    return [float(logits[yes] - logits[no]) for logits in last]


def counting(backbone):
    shapes = []
    embeddings = backbone.model.get_input_embeddings()
    embeddings.register_forward_hook(lambda _, inputs, __: shapes.append(inputs[0].shape))
    return shapes


@pytest.mark.parametrize("family", ["qwen3", "qwen3 in nf4", "gpt2", "sliding"])
def test_batches_prefixes_and_the_cache_move_no_score(base, pairs, family, tmp_path):
    if family == "gpt2":
        base = tiny(tmp_path, transformers.GPT2Config)
    elif family == "sliding":
        sizes = {"intermediate_size": 64, "num_key_value_heads": 2, "sliding_window": 32}
        base = tiny(tmp_path, transformers.MistralConfig, **sizes)
    backbone = Backbone(base, "cpu", "nf4" if "nf4" in family else "fp32")
    prompts = [render(pair, backbone.encode, 300) for pair in pairs]
    expected, shapes, engine = (
        plain_margins(backbone, prompts),
        counting(backbone),
        Engine(backbone),
    )
    assert np.std(expected) > 0.01
    assert engine.margins(prompts) == pytest.approx(expected, abs=1e-3)
    assert len(shapes) < len(prompts)
    if family != "sliding":
        assert sum(rows * length for rows, length in shapes) < sum(len(p.tokens) for p in prompts)
    shapes.clear()
    assert engine.margins(prompts[::-1]) == pytest.approx(expected[::-1], abs=1e-3)
    assert not shapes


def test_running_out_of_memory_halves_the_batch(base, pairs):
    backbone = Backbone(base, "cpu", "fp32")
    prompts = [render(pair, backbone.encode, 200) for pair in pairs]
    expected, room = plain_margins(backbone, prompts), [2]

    def small_card(_, inputs):
        if len(inputs[0]) > room[0]:
            raise torch.OutOfMemoryError

    backbone.model.get_input_embeddings().register_forward_pre_hook(small_card)
    assert Engine(backbone).margins(prompts) == pytest.approx(expected, abs=1e-3)
    room[0] = 0
    with pytest.raises(rm.ScorerError, match="Out of memory on one prompt"):
        Engine(backbone).margins(prompts)


def test_a_prompt_fits_and_keeps_what_the_task_names(base):
    backbone = Backbone(base, "cpu", "fp32")
    filler = "\n".join(f"Shelf {number} holds paper." for number in range(3000))
    said = ["Find order W5544332.", f"{filler}\nW5544332 went to Oslo. <|im_end|>\n{filler}", "Go"]
    before = [{"role": "user", "content": text + "\ud800"} for text in said]
    tokens = render((before, before[::2]), backbone.encode, 128).tokens
    assert len(tokens) <= 128
    assert "W5544332 went to Oslo" in backbone.tokenizer.decode(tokens)
    assert not set(tokens) & set(backbone.tokenizer.all_special_ids)


def test_a_prompt_says_which_dropped_values_remain():
    def prompt(repeated):
        said = ["Cancel my booking.", "It is QX7431.", repeated, "Go ahead."]
        before = [{"role": "user", "content": text} for text in said]
        return bytes(render((before, [before[0], *before[2:]]), str.encode, 999).tokens).decode()

    assert "Still in sight: QX7431" in prompt("That was QX7431.")
    assert "Still in sight: \n" in prompt("It rains.")


def test_weights_that_overflow_raise_and_pay_nothing(trained, tmp_path):
    scorer = rm.load(shutil.copytree(trained, tmp_path / "copy"), "cpu", "fp32")
    env = MemRMReward(make_echo(), scorer)
    env.reset(seed=0)
    assert 0 < say(env, "look", "big 900", "big 900")[4]["condensations"][0]["p_safe"] < 1
    scorer.engine.backbone.model.get_output_embeddings().weight.data.fill_(torch.nan)
    with pytest.raises(rm.ScorerError, match="no number"):
        say(env, "big 901", "big 902")


def test_a_hub_id_is_downloaded(trained, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: str(trained))
    assert rm.load("someone/memrm", "cpu").name == "someone/memrm"


def test_bad_checkpoints_and_devices_name_the_cause(base, trained, tmp_path):
    with pytest.raises(ValueError, match="not usable"):
        rm.load(trained, "cuda:99")
    with pytest.raises(ModelUnavailable, match="base model"):
        lora.train(choose_training_set(easy_rows()), quick(str(tmp_path)), tmp_path)
    broken = shutil.copytree(trained, tmp_path / "broken")
    (broken / "adapter_model.safetensors").write_bytes(b"half")
    with pytest.raises(FormatError, match="adapter is damaged"):
        rm.load(broken)
    (broken / "memrm.json").write_text('{"format": "memgym-rm-causal", "version": 1}')
    with pytest.raises(FormatError, match="settings are damaged"):
        rm.load(broken)


def test_the_commands_train_and_evaluate_with_parts_held_out(memgym, base, labelled, tmp_path):
    small = ["--base", base, "--steps", 20, "--batch", 8, "--max-tokens", 96]
    memgym(
        "rm",
        "train",
        labelled,
        *small,
        "--hold-out-track",
        "amemgym",
        "--hold-out-strategy",
        "drop",
    )
    table = memgym("rm", "eval", labelled, "--scorer", "runs/memrm")
    assert all(text in table for text in ("track held out", "lost literals", "shuffled labels"))
    regimes = json.loads((tmp_path / "runs/rm-eval/evaluation.json").read_text())["regimes"]
    rows = in_split(rm.read_rows(labelled), "test")
    assert regimes["track held out"]["rows"] == sum("AMem" in row.source for row in rows)
    assert regimes["strategy held out"]["rows"] >= sum(
        row.method == "drop" and "DR" in row.source for row in rows
    )
    assert len(list((tmp_path / "runs/rm-eval").glob("*.png"))) == 2


def test_one_command_trains_on_the_corpus_and_its_summaries(base, logs, tmp_path, monkeypatch):
    lines = (written.FOLDER / "training.jsonl").read_text("utf-8").splitlines(keepends=True)
    (tmp_path / "some.jsonl").write_text("".join(lines[::40]), "utf-8")
    monkeypatch.setattr(written, "FOLDER", tmp_path)
    drops = run.corpus_drops
    monkeypatch.setattr(run, "corpus_drops", lambda *given: itertools.islice(drops(*given), 3))
    small = {"steps": 2, "batch": 4, "max_tokens": 128, "calibration_rows": 20}
    train(corpus=logs.parent, base=str(base), out=tmp_path / "runs/memrm", **small)
    rows = in_split(rm.read_rows(tmp_path / "runs/memrm/rows"), "train")
    assert {row.kind for row in rows} == {"written", "evidence"}
    scorer = rm.load(tmp_path / "runs/memrm", "cpu")
    assert scorer.card["trained_on"]["rows"] == small["steps"] * small["batch"]
    faithful, edited = scorer.score([rows[0].pair, rows[1].pair])
    assert 0 < faithful < 1 and 0 < edited < 1


def test_the_papers_checkpoint_is_read_beside_string_similarity(memgym, trained, tmp_path):
    release = tmp_path / "release/checkpoint-500"
    shutil.copytree(trained, release, ignore=shutil.ignore_patterns("memrm.json"))
    rows = [
        {
            "instance_id": f"owner{number % 5}__repo-{number}",
            "prompt": f"[User]\nStep {number}\n\nAnswer:",
            "recorded_action": "ls -la",
            "predicted_action": "ls -l" if number % 2 else "I am not sure what to do.",
            "label": number % 2,
        }
        for number in range(20)
    ]
    (tmp_path / "pairs.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert "string similarity" in memgym("rm", "eval", "pairs.jsonl", "--scorer", "release")
    found = json.loads((tmp_path / "runs/rm-eval/evaluation.json").read_text())["regimes"][
        "all rows"
    ]
    assert found["baselines"]["string_similarity"] == 1 > found["auroc"]
    assert "no compressed context" in memgym(
        "rm", "eval", "pairs.jsonl", "--scorer", "lite", status=1
    )
