"""What a step plays, and what each segment is given for it. Programs stand in for the model."""

import contextlib
import json
import re
from collections import Counter

import pytest
from servers import Scripted, completion, failure
from transformers import AutoTokenizer
from worlds import Graded

from memgym_envs import compare, register
from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.models import ModelUnavailable
from memgym_envs.training import Completion, Rollout, Sample, Setup, Start, segments, sft_examples
from memgym_envs.training.batches import Policy
from memgym_envs.training.credit import segment_shaping
from memgym_envs.training.grpo_batches import LEAST_SPREAD, GrpoBatches
from memgym_envs.training.memcalib_batches import MemCalibBatches
from memgym_envs.training.mix import turns_of
from memgym_envs.training.settings import TrainingSettings
from memgym_envs.training.sft_data import read_examples
from memgym_envs.training.text_env import TextEnv
from memgym_envs.wrappers import read_trajectories

DR, STARTER = "MemGym/DR-v0", {"difficulty": "starter", "length": 400, "budget": 700}


@pytest.fixture(scope="module")
def policy(base):
    """Makes one from a function of the prompt's text."""
    tokenizer = AutoTokenizer.from_pretrained(base)

    def policy(answer):
        def generate(prompts):
            texts = (answer(tokenizer.decode(each)) + "<|im_end|>" for each in prompts)
            return [Completion(tokenizer.encode(text)) for text in texts]

        return Policy(generate, None, tokenizer)

    return policy


def solver(prompt):
    code = re.search(r"ZX\d+Q", prompt)
    return f"answer {code[0]}" if code else "look"


def test_tracks_get_their_shares_even_in_a_short_run():
    turns = [turn for step in range(4) for turn in turns_of(step, [3, 1, 0.5], 9)]
    assert Counter(place for place, _ in turns) == {0: 24, 1: 8, 2: 4}
    assert [had for place, had in turns if place == 1] == list(range(8))


class Watched(Graded):
    difficulties, started = ("starter", "standard", "hard"), []

    def start(self, task_id, seed):
        self.started.append((self.split, self.difficulty))
        return super().start(task_id, seed)


def test_in_a_mix_a_curriculum_rises_with_success_and_tests_at_its_goal(policy):
    register("Test/Watched-v0", Watched, budget=2000)
    tracks = [(Setup("Test/Watched-v0"), 2), (Setup("Test/Echo-v0"), 1)]
    settings = TrainingSettings(groups=3, group_size=2, promote_after=8, eval_every=1)
    settings, played, figures = settings.model_copy(update={"eval_episodes": 7}), [], {}
    for number, answer in enumerate([lambda _: "answer no"] * 2 + [solver] * 5):
        Watched.started.clear()
        # A new one for each step, as after a kill.
        with contextlib.closing(GrpoBatches(tracks, settings, curriculum=True)) as source:
            figures = source.step(number, policy(answer), figures)[1]
            [(split, difficulty)] = set(Watched.started)
            assert (split, len(Watched.started)) == ("train", 4)
            played.append(difficulty)
    assert played == ["starter"] * 4 + ["standard"] * 3
    assert figures["task_reward/Test/Echo-v0"] == figures["curriculum/Test/Watched-v0/level"] == 1
    assert (figures["endings/solved"], figures["endings/wrong_answer"]) == (1, 0)

    Watched.started.clear()
    with contextlib.closing(GrpoBatches(tracks, settings, curriculum=True)) as source:
        tested = source.held_out(policy(solver))
    assert Watched.started == [("test", "standard")] * 7
    assert tested["score_low/Test/Echo-v0"] < tested["score/Test/Echo-v0"] == 1


def test_a_judge_that_cannot_be_used_fails_before_any_policy_is_loaded(server):
    server.passes_checks, server.answer = False, lambda _: failure(401, "wrong key")
    options = {"judge": f"m@{server.url}"}
    with pytest.raises(ModelUnavailable, match="wrong key"):
        GrpoBatches(Setup(DR, STARTER | options), TrainingSettings())
    with pytest.raises(ModelUnavailable, match="wrong key"):
        MemCalibBatches(TrainingSettings(), options=options)


class Penalised(Graded):
    score_range = (-1.0, 1.0)


def test_a_held_out_interval_allows_for_every_score_that_the_track_declares(policy):
    register("Test/Penalised-v0", Penalised, budget=2000)
    settings = TrainingSettings(eval_every=1, eval_episodes=2)
    with contextlib.closing(GrpoBatches(Setup("Test/Penalised-v0"), settings)) as source:
        tested = source.held_out(policy(solver))
    assert tested["score_low"] == pytest.approx(2 * 0.025**0.5 - 1, abs=1e-6)


def operation(**fields):
    return f"```memory\n{json.dumps(fields)}\n```"


def note_taker(prompt):
    """On DR's starter: files the needed sentence when it shows, and reads it back at the end."""
    asked = re.findall(r"Give the (.*)\.", prompt)[-1]
    newest = prompt.rpartition("[step ")[2]
    if found := re.search(rf"The {asked} is .*", newest):
        return operation(op="append", path="notes.md", text=found[0])
    return operation(op="view", path="notes.md") if "Next: answer" in newest else ""


def test_shaping_reaches_the_segment_that_wrote_the_note(policy):
    setup, found = Setup(DR, STARTER, "memory", "lite"), {}
    for credits in (False, True):
        settings = TrainingSettings(groups=1, group_size=2)
        with contextlib.closing(GrpoBatches(setup, settings, credits_segments=credits)) as source:
            found[credits], figures = source.step(0, writer := policy(note_taker), {})
    assert figures["shaping"] == pytest.approx(figures["reward"] - figures["task_reward"])
    assert figures["shaping"] == figures["shaping/carried"] > 0.05
    assert not any(any(each.advantages) for each in found[False])  # the members are alike
    credited = [each for each in found[True] if any(each.advantages)]
    assert len(credited) == 2 < len(found[True]) / 2
    for segment, advantages in credited:
        assert advantages[0] == pytest.approx(figures["shaping"] / LEAST_SPREAD, rel=1e-3)
        own = [t for t, m in zip(segment.completion_ids, segment.loss_mask, strict=True) if m]
        assert '"append"' in writer.tokenizer.decode(own)


def test_pay_goes_to_the_step_that_wrote_the_note_and_all_else_stays_where_it_fell():
    rollout = Rollout("e", [Sample([number], [9, 9]) for number in range(3)], first_step=5)
    reasons = [
        {"reward": 1.0, "written_at": 7},
        {"reward": 2.0, "written_at": 4},  # before the snapshot that it started from
        {"reward": -0.25},
    ]
    rollout.infos += [
        (0, {"step": 6}),
        (1, {"step": 8}),
        (2, {"step": 9, "memrm_reasons": reasons}),
    ]
    assert segment_shaping(rollout, segments(rollout)) == [0, 1, -0.25]


def recordings(out, strategy="self"):
    return read_trajectories(out / "episodes" / "MemGym-DR-v0" / strategy)


def test_exported_replies_give_their_prompts_again_in_the_seat_memory(tmp_path):
    results = compare(DR, [], 2, tmp_path, STARTER, seat="Memory", record=True, noise=False)
    assert [row["score"] for row in results["rows"]] == [0, 1, 1]
    assert results["rows"][2]["figures"]["writes_per_search"] > 0
    with contextlib.closing(TextEnv(Setup(DR, STARTER, "memory"))) as env:
        for episode in recordings(tmp_path):
            shown = env.begin(Start(episode.header["seed"], episode.task_id))
            replies = []
            for example in sft_examples(episode, seat="memory"):
                assert example["prompt"] == shown.messages
                replies.append(example["completion"][0]["content"])
                shown = env.step(replies[-1])
            assert shown.info["task_reward"] == 1 and "" in replies
    with pytest.raises(ValueError, match="not played in the seat memory"):
        sft_examples(recordings(tmp_path, "none")[0], seat="memory")


@pytest.mark.parametrize("seat", ["memory", "both", "window(steps=2)"])
def test_bench_asks_a_model_what_training_asks_it(tmp_path, seat):
    """In the seat memory it says nothing, and is not asked again for that."""
    reply, options = "" if seat == "memory" else "open", STARTER | {"max_steps": 4}
    model, asked = Scripted(reply), []
    given = {"model": model, "seat": seat, "record": True, "noise": False, "fork": False}
    *_, row = compare(DR, [], 1, tmp_path, options, **given)["rows"]
    folder = re.sub(r"[()]", "_", row["strategy"])
    [episode] = recordings(tmp_path, folder)
    with contextlib.closing(TextEnv(Setup(DR, options, seat))) as env:
        shown = env.begin(Start(episode.header["seed"], episode.task_id))
        while not shown.end_reason:
            asked.append(shown.messages)
            shown = env.step(reply)
    assert [moment.messages for moment in episode.moments()][:-1] == asked
    assert row["usage"]["reasoner"]["calls"] == len(asked)
    if seat == "memory":
        assert model.asked == [text_of(each[-1]) for each in asked]
        estimate = compare(DR, [], 1, tmp_path, options, **given, dry_run=True)
        assert [row["strategy"] for row in estimate["rows"] if row["usage"]] == ["self"]


@pytest.mark.parametrize("seat", ["memory", "both"])
def test_in_a_seat_a_served_model_is_treated_as_in_training(server, tmp_path, seat):
    """It needs no tools, gets no reasoning back, and may leave its last fence open."""
    note = operation(op="append", path="notes.md", text="Hello.").removesuffix("```")
    said, refusal = completion(f"<think>Ponder.</think>{note}"), failure(400, "No tools here.")
    server.passes_checks, server.answer = False, lambda body: refusal if "tools" in body else said
    given = {"model": f"m@{server.url}", "seat": seat, "record": True, "noise": False}
    compare(DR, [], 1, tmp_path, STARTER | {"max_steps": 2}, **given)
    assert "notes.md" in recordings(tmp_path)[0].at(1).files
    assert "Hello." in str(server.bodies) and "Ponder" not in str(server.bodies)


def test_supervised_data_is_read_reply_by_reply_or_refused(tmp_path):
    turns = [{"role": role, "content": role} for role in ("user", "assistant") * 2]
    merged = {"format": "memgym-sft", "version": 1, "prompt": turns[:1], "completion": turns[1:]}
    (file := tmp_path / "sft.jsonl").write_bytes(f"\ufeff{json.dumps(merged)}\r\n\r\n".encode())
    assert [each["prompt"] for each in read_examples(file)] == [turns[:1], turns[:3]]
    for change, complaint in [
        ({"tools": [{"type": "function"}]}, "does not describe its tools"),
        ({"prompt": "Hello"}, "line 1: prompt"),
        ({"completion": turns[:1]}, "no reply"),
    ]:
        file.write_text(json.dumps(merged | change))
        with pytest.raises(ValueError, match=complaint):
            read_examples(file)
