"""From episodes to what a trainer takes: segments, groups and supervised examples."""

import copy
import inspect
import json
import math
import random
import re

import numpy as np
import pytest
from engines import with_template
from hypothesis import given, settings
from hypothesis import strategies as st
from worlds import EchoReader, make_echo, say

from memgym_envs.harness.episodes import bare
from memgym_envs.memory_spaces import with_example_turns
from memgym_envs.training import (
    Collector,
    Completion,
    Rollout,
    Sample,
    Setup,
    Start,
    group_advantages,
    segments,
    sft_examples,
)
from memgym_envs.training.batches import Policy, tasks_of
from memgym_envs.training.grpo_batches import GrpoBatches
from memgym_envs.training.settings import TrainingSettings
from memgym_envs.training.text_env import TextEnv
from memgym_envs.training.tokenization import Dialogue
from memgym_envs.wrappers import ChatActions, MemRMReward, RecordTrajectory, read_trajectories

tokens = st.lists(st.integers(0, 3), min_size=1, max_size=5)


def trained(found):
    """Each trained token with its log-probability, after all that stands before it in its row."""
    return [
        (each.prompt_ids + each.completion_ids[:at], token, each.logprobs[at])
        for each in found
        for at, token in enumerate(each.completion_ids)
        if each.loss_mask[at]
    ]


def sampled(rollout):
    return [
        ([*sample.prompt_ids, *sample.completion_ids[:at]], token, sample.logprobs[at])
        for sample in rollout.samples
        for at, token in enumerate(sample.completion_ids)
    ]


@given(
    st.lists(st.tuples(st.none() | st.integers(0, 30), tokens, tokens), min_size=1, max_size=12),
    st.none() | st.integers(5, 20),
)
def test_every_token_is_trained_once_on_the_context_that_produced_it(turns, limit):
    rollout, so_far, breaks = Rollout("e"), [], 0
    for number, (kept, shown, action) in enumerate(turns):
        prompt = so_far[:kept] + shown
        breaks += prompt[: len(so_far)] != so_far
        logprobs = [-number - at / 10 for at in range(len(action))]
        rollout.samples.append(Sample(prompt, action, logprobs, 0.5))
        so_far = prompt + action
    found = segments(rollout, limit)
    assert trained(found) == sampled(rollout)
    assert [each.is_last for each in found] == [False] * (len(found) - 1) + [True]
    assert {(each.episode_id, each.reward) for each in found} == {("e", len(turns) / 2)}
    assert all(len(each.completion_ids) <= (limit or math.inf) for each in found)
    assert limit or len(found) == breaks + 1


def test_a_sample_that_does_not_fit_together_is_refused():
    with pytest.raises(ValueError, match="2 sampled ones and 1 log-prob"):
        segments(Rollout("e", [Sample([1], [2, 3], [-1.0])]))
    assert segments(Rollout("e")) == []


def speaker(tokenizer, choose):
    """A policy that answers each prompt's text, and ends its turn."""

    def generate(prompts):
        texts = [choose(tokenizer.decode(prompt)) + tokenizer.eos_token for prompt in prompts]
        ids = tokenizer(texts)["input_ids"]
        return [Completion(each, [-1 / (1 + token) for token in each]) for each in ids]

    return generate


def act(command):
    return f"```action\n{command}\n```"


def condense(step):
    return f"```memory\n{json.dumps({'op': 'condense', 'first': step, 'last': step})}\n```"


REPLIES = [act("look"), act("big 90"), act("big 2000"), condense(1), condense(3), "é <|x", ""]


@settings(max_examples=12)
@given(st.lists(st.sampled_from(REPLIES), min_size=8, max_size=8), st.booleans())
def test_in_a_real_episode_the_tokens_are_the_environments_prompt(tokenizer, replies, hides):
    tokenizer = copy.copy(tokenizer)
    if hides:  # as templates that drop earlier reasoning do
        content = "message['content']"
        hidden = f"({content} if loop.revindex < 3 else {content} | replace('action', ''))"
        assert content in tokenizer.chat_template
        tokenizer.chat_template = tokenizer.chat_template.replace(content, hidden)
    setup, script = Setup("Test/Echo-v0", {"budget": 1400}), [*replies, act("answer no")]
    left = iter(script)
    with Collector(setup, tokenizer) as collector:
        [rollout] = collector.collect([Start(0)], speaker(tokenizer, lambda _: next(left)))
    found, seat = segments(rollout), TextEnv(setup)
    assert trained(found) == sampled(rollout)

    shown, rewrites = seat.begin(Start(0)), 0
    for sample, reply in zip(rollout.samples, script, strict=True):
        options = {"tokenize": False, "add_generation_prompt": True}
        expected = tokenizer.apply_chat_template(with_example_turns(shown.messages), **options)
        assert tokenizer.decode(sample.prompt_ids) == expected
        rewrites, shown = rewrites + shown.rewritten, seat.step(reply)
    assert len(found) > rewrites
    assert hides or len(found) == rewrites + 1


@pytest.mark.parametrize("name", ["qwen3", "qwen3_5_think"])
def test_a_template_that_opens_replies_with_reasoning_breaks_only_at_rewrites(tokenizer, name):
    script = [act("look"), act("big 90"), condense(1), act("look"), act("answer no")]

    def played(name, start="", **template):
        left, own = (start + each for each in script), with_template(tokenizer, name)
        with Collector(Setup("Test/Echo-v0"), own, **template) as collector:
            return collector.collect([Start(0)], speaker(own, lambda _: next(left)))[0]

    rollout = played(name)
    assert len(segments(rollout)) == 2
    assert rollout == played(f"{name}_training")  # TRL's steady form, which `train grpo` uses
    thinking = played(name, "Hm.\n</think>\n\n", template={"enable_thinking": True})
    assert "</think>" not in tokenizer.decode(thinking.samples[-1].prompt_ids)


def last_prompt(tokenizer, first, **template):
    """After a reply with these very tokens."""
    left = iter([first, f"</think>\n{act('answer no')}<|im_end|>"])
    with Collector(Setup("Test/Echo-v0"), tokenizer, template=template) as collector:
        [rollout] = collector.collect(
            [Start(0)], lambda _: [Completion(tokenizer.encode(next(left)))]
        )
    return tokenizer.decode(rollout.samples[-1].prompt_ids).partition("[step 0]")[2]


def test_an_open_fence_is_run_only_where_the_model_ended_its_turn(tokenizer):
    assert "You said: HI" in last_prompt(tokenizer, "```action\nhi<|im_end|>")
    assert "is not closed" in last_prompt(tokenizer, "```action\nhi")


@pytest.mark.parametrize("name", ["qwen3_5_think", "glm4_7", "deepseek_r1_distill"])
def test_reasoning_that_the_template_opened_is_neither_run_nor_kept(tokenizer, name):
    own, thought = with_template(tokenizer, name), f"Ponder.\n{act('hi')}\n"
    cut = last_prompt(own, thought, enable_thinking=True)
    whole = last_prompt(own, f"{thought}</think>\n\n{act('ho')}<|im_end|>", enable_thinking=True)
    assert "It was cut off" in cut and "You said: HO" in whole
    assert not re.search("Ponder|HI", cut + whole)


def test_a_trainer_gets_no_reasoning_back_and_is_told_of_the_rewrite():
    (seat := TextEnv(Setup("Test/Echo-v0"))).begin(Start(0))
    for reply in ({"content": act("hi"), "reasoning_content": "Ponder."}, "<think>Ponder.", ""):
        shown = seat.step(reply)
        assert shown.rewritten and "Ponder" not in str(shown.messages)
    assert not seat.step({"content": act("hi"), "reasoning_content": None}).rewritten


def test_a_template_with_no_system_role_gets_the_instructions_from_the_user(tokenizer):
    prompt = Dialogue("", with_template(tokenizer, "gemma")).prompt(
        [{"role": "system", "content": "Help."}, {"role": "user", "content": "Look."}]
    )
    assert "<start_of_turn>user\nHelp.\n\nLook.<end_of_turn>" in tokenizer.decode(prompt)


def test_a_reply_whose_text_was_moved_starts_a_new_segment(tokenizer):
    recall = '```memory\n{"op": "recall", "text": "The code is ZX1Q."}\n```'
    setup, script = Setup("Test/Echo-v0"), [act("look"), recall, act("answer no")]
    left = iter(script)
    with Collector(setup, tokenizer) as collector:
        [rollout] = collector.collect([Start(0)], speaker(tokenizer, lambda _: next(left)))
    first, second = found = segments(rollout)
    assert trained(found) == sampled(rollout)
    assert recall in tokenizer.decode(first.completion_ids)
    assert tokenizer.decode(second.prompt_ids).count("ZX1Q") == 1
    (seat := TextEnv(setup)).begin(Start(0))
    assert [seat.step(reply).rewritten for reply in script] == [False, True, False]


def test_sampled_ids_are_kept_where_tokenising_again_would_give_others(tokenizer):
    spelt = [token for letter in "hello" for token in tokenizer.encode(letter)]
    assert spelt != tokenizer.encode("hello")
    answer = Completion([*spelt, tokenizer.eos_token_id], [-1.0] * 6)
    with Collector(Setup("Test/Chatter-v0", {"budget": 4000}), tokenizer) as collector:
        [rollout] = collector.collect([Start(0)], lambda prompts: [answer])
    [only] = segments(rollout)
    assert [token for _, token, _ in trained([only])] == [*answer.ids] * 5


LIE = '```memory\n{"op": "append", "path": "a", "text": "It is QX7431."}\n```\n```action\nlook\n```'


def test_a_setup_takes_every_argument_of_the_wrapper():
    given = {
        "weight": 0.3,
        "cap": 0.5,
        "facts": False,
        "gate": 0.7,
        "device": "cpu",
        "abstain": True,
    }
    assert {"env", "scorer", *given} == inspect.signature(MemRMReward).parameters.keys()
    made = Setup("Test/Echo-v0", scorer="lite", **given).make()
    assert made._saved_kwargs == given | {"scorer": "lite"}
    with pytest.raises(ValueError, match="gate is for shaping"):
        Setup("Test/Echo-v0", gate=True)


def test_shaping_is_summed_into_the_return_and_episodes_share_each_batch(tokenizer):
    sizes, generate = [], speaker(tokenizer, lambda _: LIE)
    setup = Setup("Test/Echo-v0", {"max_steps": 5}, scorer="lite", weight=1.0)
    with Collector(setup, tokenizer) as collector:
        rollouts = collector.collect(
            [Start(n) for n in range(3)], lambda each: sizes.append(len(each)) or generate(each)
        )
    assert sizes == [3] * 5
    assert len({each.episode_id for each in rollouts}) == 3
    seat = TextEnv(setup)
    seat.begin(Start(0))
    steps = [seat.step(LIE) for _ in range(5)]
    shaped = sum(step.info["memrm_reward"] for step in steps)
    assert shaped < 0
    assert rollouts[0].reward == pytest.approx(rollouts[0].task_reward + shaped)
    assert {each.reward for each in segments(rollouts[0])} == {rollouts[0].reward}


def test_a_lost_episode_is_no_part_of_the_baseline(tokenizer):
    assert group_advantages([1, None, 0]) == pytest.approx([1, 0, -1], abs=1e-5)
    assert not group_advantages([1, None]).any()
    replies = iter(["ab", "abc", "abcd"])
    policy = Policy(speaker(tokenizer, lambda _: next(replies)), None, tokenizer)
    setup = Setup("Test/Chatter-v0", {"breaks": True, "max_steps": 1}, "none")
    source = GrpoBatches(setup, TrainingSettings(groups=1, group_size=3))
    samples, figures = source.step(0, policy, {})
    assert figures["lost_episodes"] == 1
    worse, better = sorted(each.advantages[0] for each in samples)
    assert better == pytest.approx(-worse) and better > 0.5
    replies = iter(["a"] * 3)
    with pytest.raises(RuntimeError, match="Every episode of step 2 ended in sandbox_error"):
        source.step(1, policy, {})
    source.close()


def test_a_group_from_one_snapshot_differs_by_one_memory_decision(tokenizer):
    note = {"op": "pin", "step": 1}
    decisions = [f"```memory\n{json.dumps(note)}\n```", condense(1)]
    with Collector(Setup("Test/Echo-v0", seat="memory"), tokenizer) as collector:
        moments = collector.moments([Start(n) for n in range(8)], speaker(tokenizer, lambda _: ""))
        outcomes = set()
        for moment in moments:
            left = iter(decisions)
            generate = speaker(tokenizer, lambda _, left=left: next(left))
            kept, dropped = collector.collect([moment] * 2, generate, decisions=1)
            assert len(kept.samples) == len(dropped.samples) == 1
            assert kept.samples[0].prompt_ids == dropped.samples[0].prompt_ids
            outcomes.add((kept.reward, dropped.reward))
    # A pin saves the code, unless the moment came after overflow had taken it.
    assert outcomes == {(1, 0), (0, 0)}
    with pytest.raises(ValueError, match="need the seat `memory`"):
        GrpoBatches(Setup("Test/Echo-v0"), TrainingSettings(), one_decision=True)


def test_every_task_comes_before_any_comes_again():
    drawn = [task for step in range(5) for task in tasks_of(step, "abcde", 2, seed=0)]
    assert sorted(drawn[:5]) == sorted(drawn[5:]) == list("abcde")


@pytest.mark.parametrize("merge", [False, True])
def test_each_supervised_reply_follows_the_prompt_that_produced_it(tmp_path, merge):
    rng, expected = random.Random(0), []
    with RecordTrajectory(ChatActions(make_echo(budget=1400)), tmp_path) as env:
        obs, _ = env.reset(seed=0)
        for reply in [*rng.choices(REPLIES, k=25), act("answer no")]:
            expected += [(obs["messages"], reply)] * reply.startswith("```")
            obs, *_ = env.step(reply)
    examples = sft_examples(read_trajectories(tmp_path)[0], merge)
    assert expected == [
        (each["prompt"] + each["completion"][:at], message["content"])
        for each in examples
        for at, message in enumerate(each["completion"])
        if message["role"] == "assistant"
    ]
    assert (len(examples) < len(expected)) == merge


def test_a_scripted_action_is_exported_as_text_that_repeats_it(tmp_path):
    summary = {"op": "condense", "first": 1, "last": 1, "summary": "It was long."}
    with RecordTrajectory(make_echo(), tmp_path) as env:
        env.reset(seed=0)
        say(env, "big 90")
        env.step({"memory": [summary], "task": "look"})
    with ChatActions(make_echo()) as again:
        again.reset(seed=0)
        for example in sft_examples(read_trajectories(tmp_path)[0]):
            obs, _, _, _, info = again.step(example["completion"][0])
        assert [event["summary"] for event in info["condensations"]] == ["It was long."]
        assert bare(again).track.code in obs["messages"][-1]["content"]


def test_export_keeps_the_episodes_that_were_asked_for(memgym, tmp_path):
    for budget, broken in ((2000, False), (9000, False), (9000, True)):
        shaped = MemRMReward(make_echo(budget=budget))
        with RecordTrajectory(shaped, tmp_path / "episodes") as env:
            obs, info = env.reset(seed=0)
            while not info["end_reason"]:
                forget = [{"op": "condense", "first": 2, "last": 2}] * (info["step"] == 5)
                command = "break" if broken else EchoReader()(obs)
                obs, _, _, _, info = env.step({"memory": forget, "task": command})
    said = memgym("train", "export", "episodes", "--min-reward", 1, "--out", "sft.jsonl")
    assert re.search("15 examples from 1 of 3 episodes", said)
    rows = list(map(json.loads, (tmp_path / "sft.jsonl").read_text().splitlines()))
    assert np.all([(r["format"], r["version"], r["reward"]) == ("memgym-sft", 1, 1) for r in rows])
    assert "nothing to export" in memgym("train", "export", "episodes", "--min-reward", 2, status=1)
