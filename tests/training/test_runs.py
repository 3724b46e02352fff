"""Whole commands on a tiny model: several processes, TensorBoard, and from a teacher to a test."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from paths import python_path
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from memgym_envs.memory_spaces.model import ModelUnavailable
from memgym_envs.training import processes

CHATTER = (
    "train grpo --env worlds:chatter --seat none --scorer lite --set max_steps=4 --preset cpu "
    "--with group_size=3 --with max_tokens=6 --with learning_rate=0.01 --with beta=0.1 "
    "--with tokens_per_pass=1000 --eval-every 2 --with eval_episodes=3"
)
STARTER = "--env dr --seat memory --set difficulty=starter --set length=400 --budget 700"


def record(folder):
    return json.loads(Path(folder, "training.json").read_text())


def test_two_processes_take_the_steps_that_one_takes_and_tensorboard_shows_them(command, base):
    """Three episodes leave the processes unequal shares. One process began both runs."""
    words = f"{CHATTER} --model {base} --report-to tensorboard"
    command(words, "--steps 1 --out one")
    shutil.copytree("one", "two")
    said = command(words, "--steps 3 --out one")
    launch = "--multi_gpu --num_processes 2 --main_process_port 0 --main_process_ip 127.0.0.1"
    launched = f"-m accelerate.commands.launch {launch} -m memgym_envs {words} --steps 3 --out two"
    env = {"PYTHONPATH": python_path(), "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(
        [sys.executable, *launched.split()], env=os.environ | env, **pipes
    ) as run:
        try:
            shown = run.communicate(timeout=400)[0]
        finally:
            run.terminate()  # processes that are out of step would wait for hours
    assert run.returncode == 0 and shown.count("After 3 steps") == 1, shown

    one, two = record("one"), record("two")
    assert (one["processes"], two["processes"]) == (1, 2)
    assert one["held_out"] == two["held_out"]
    for ours, theirs in zip(one["steps"], two["steps"], strict=True):
        assert ours["grad_norm"] > 0 and theirs["logprob_drift"] < 1e-4
        for name in ("reward", "sampled_tokens", "loss", "grad_norm"):
            assert theirs[name] == pytest.approx(ours[name], rel=1e-3, abs=1e-6)
    weights = [load_file(f"{each}/adapter_model.safetensors") for each in ("one", "two")]
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)  # a step moves a weight by 0.01

    shutil.rmtree("two/checkpoint-3")  # as after a kill: the last step is logged twice
    command(words, "--steps 3 --out two")
    board = EventAccumulator("two/tensorboard").Reload()
    curves = {tag: board.Scalars(tag) for tag in board.Tags()["scalars"]}
    for name in ("task_reward", "shaping/carried", "events/overflow/evict", "tokens/prompts"):
        assert [each.step for each in curves[f"train/{name}"]] == [1, 2, 3]
        values = [each.value for each in curves[f"train/{name}"]]
        assert values == pytest.approx([step[name] for step in one["steps"]])
    assert curves["train/endings/step_limit"][0].value > 0
    assert [each.step for each in curves["eval/score"]] == [0, 1, 2, 3]
    assert curves["eval/score"][-1].value == pytest.approx(one["held_out"][-1]["score"])
    assert re.search(r"On held-out tasks: \S+ \(\S+ to \S+\) at step 0, then .* at step 3", said)
    [text] = board.Tensors("episodes/best/text_summary")[-1].tensor_proto.string_val
    assert b"=== segment 2 of" in text and b"is free" in text


@pytest.mark.parametrize(
    "words", ["train grpo --preset cpu --model {}", "bench --episodes 1 --model hf:{}"]
)
def test_a_mistyped_folder_of_weights_is_named_as_the_cause(command, words, tmp_path):
    with pytest.raises(ModelUnavailable, match="There is no folder of that name"):
        command(words.format(tmp_path / "stf"), STARTER, "--scorer lite")


def test_supervised_training_shows_progress_before_it_loads_the_model(command, monkeypatch):
    shown = []
    bar = contextlib.nullcontext(lambda *stage: shown.append(stage))
    monkeypatch.setattr("memgym_envs.cli.common.progress_bar", lambda: bar)
    turn = [{"role": "assistant", "content": "Hello."}]
    example = {"format": "memgym-sft", "version": 1, "prompt": turn, "completion": turn}
    Path("d.jsonl").write_text(f"{json.dumps(example)}\n" * 3)
    with pytest.raises(ModelUnavailable):
        command("train sft d.jsonl --batch 2 --epochs 2 --model", Path("missing").resolve())
    assert shown == [("loading", 0, 4)]


def test_processes_may_not_share_one_card(monkeypatch):
    for name, value in {"WORLD_SIZE": "2", "LOCAL_RANK": "0", "RANK": "0"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match="--gpu_ids"), processes.joined("cuda:1"):
        pass


def test_from_the_note_taker_through_both_trainers_to_a_test_in_the_seat_memory(command, base):
    command("bench", STARTER, "--split train --episodes 2 --no-noise --workers 1 --record --out t")
    command("train export t/episodes/MemGym-DR-v0/self --seat memory --min-reward 1 --out d.jsonl")
    sft = f"train sft d.jsonl --model {base} --examples 6 --batch 2 --learning-rate 0.01 --out sft"
    assert "3 steps on 6 replies" in command(sft)
    start, tuned = (load_file(f"{each}/model.safetensors") for each in (base, "sft"))
    assert start.keys() == tuned.keys()
    assert any(not torch.equal(start[name], tuned[name]) for name in start)
    first = record("sft")
    with pytest.raises(ValueError, match="rank was 32 and is 2"):
        command(sft, "--rank 2")
    command(sft)
    assert record("sft") == first

    small = "--preset cpu --steps 1 --with group_size=2 --with max_tokens=2 --set max_steps=2"
    said = command("train grpo --model sft --scorer lite --segment-shaping", STARTER, small)
    test = said.partition("To test it: memgym ")[2]
    assert "--seat memory" in test
    command(test, "--episodes 2 --workers 1")
    rows = json.loads(Path("runs/bench/results.json").read_text())["rows"]
    assert [(row["strategy"], row["reasoner"], row["episodes"]) for row in rows] == [
        ("none", "reader", 2),
        ("full", "reader", 2),
        ("self", "reader, with memory kept by runs/grpo", 2),
    ]
