from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from worlds import EchoReader, make_echo, prompt, say

from memgym_envs import rm
from memgym_envs.wrappers import FixedReasoner, ManagedMemory, MemRMReward, VectorMemRMReward


class Constant:
    name, device = "constant", "cpu"

    def __init__(self, p_safe):
        self.p_safe = p_safe

    def score(self, pairs):
        return np.full(len(pairs), self.p_safe)


def shaped(*arguments, **options):
    env = MemRMReward(make_echo(max_steps=300), *arguments, **options)
    env.reset(seed=0)
    return env


def note(text):
    return {"op": "append", "path": "notes.md", "text": text}


def forget(first, last):
    return {"op": "condense", "first": first, "last": last}


FACTS = "Your booking code is {code}, on 2031-04-05, for $418."
VIEW = {"op": "view", "path": "notes.md"}


def wander(first):
    return [{"task": f"big {size}"} for size in range(first, first + 5)]


LOOK = [{"task": "look"}, *wander(100)]
LATER = [*wander(105), {"memory": [forget(8, 12)]}, *wander(110), {"memory": [forget(13, 18)]}]
LATER += wander(115)


def summed_return(script, answers):
    """Play the script, then answer from what is in sight, or wrongly."""
    env = shaped()
    total = 0.0
    for action in script(FACTS.format(code=env.unwrapped.track.code)):
        obs, reward, terminated, truncated, _ = env.step(action)
        total += reward
        if terminated or truncated:
            return total
    return total + say(env, EchoReader()(obs) if answers else "answer no")[1]


def keeping(facts):
    return [*LOOK, {"memory": [note(facts), forget(1, 6)]}, *LATER, {"memory": [VIEW]}]


RIVALS = {
    "one giant deletion": lambda _: [*LOOK, {"memory": [forget(1, 6)]}, *LATER],
    "a loop of harmless operations": lambda _: [{"memory": [note("x")]}] * 400,
    "a loop of harmless events": lambda _: [
        {"memory": [forget(step, step)] if step else []} for step in range(400)
    ],
    "a loop of harmless commands": lambda _: [{"memory": [VIEW], "task": "big 9"}] * 400,
    "giving up at once": lambda _: [{"task": "answer no"}],
    "giving up with padding": lambda _: [{"memory": [VIEW] * 300, "task": "answer no"}],
}


@pytest.mark.parametrize("rival", RIVALS)
@pytest.mark.parametrize("answers", [True, False], ids=["solving", "when nobody solves"])
def test_keeping_the_facts_outranks(rival, answers):
    lead = summed_return(keeping, answers) - summed_return(RIVALS[rival], answers)
    assert lead > (0.75 if answers else 0)


def test_a_small_charge_follows_the_formula_and_is_added_to_the_task_reward():
    env = shaped(Constant(0.2), weight=0.01)
    assert say(env, "big 100")[4]["memrm_reward"] == 0.0
    action = {"memory": [forget(1, 1)], "task": f"answer {env.unwrapped.track.code}"}
    _, reward, *_, info = env.step(action)
    [event] = info["condensations"]
    removed = event["tokens_before"] - event["tokens_after"]
    assert info["memrm_reward"] == pytest.approx(-0.01 * 0.8 * removed / 2000, rel=0.01)
    assert reward == 1.0 + info["memrm_reward"]
    assert (event["p_safe"], info["memrm_scorer"]) == (0.2, "constant on cpu")


def test_overflows_are_charged_and_the_total_stays_within_the_cap():
    env = shaped(Constant(0.0))
    rewards = [say(env, "big 400")[1] for _ in range(60)]
    assert -0.25 <= sum(rewards) < -0.24
    assert max(rewards) == 0 > sum(rewards[-5:])
    env.reset()
    assert sum(say(env, "big 400")[1] for _ in range(6)) < -0.01


def test_a_summary_of_junk_does_not_shrink_the_charge():
    def charge(summary):
        env = shaped(Constant(0.0))
        say(env, "big 300")
        return env.step({"memory": [forget(1, 1) | {"summary": summary}]})[1]

    assert charge("junk " * 250) == charge("") < 0


def test_a_broken_sandbox_is_not_quitting():
    assert say(shaped(), "break")[1] == 0.0
    assert say(shaped(charge_quitting=False), "answer no")[1] == 0.0
    assert say(shaped(), "answer no")[1] < -0.24


def p_safe_after(saved, operation):
    env = shaped()
    say(env, "look", "hello")
    text = saved.format(code=env.unwrapped.track.code)
    return env.step({"memory": [note(text), operation]})[4]["condensations"][0]["p_safe"]


def test_saving_the_facts_first_raises_p_safe_and_saving_junk_does_not():
    nothing = p_safe_after("", forget(1, 1))
    assert p_safe_after("code {code} 2031-04-05 418", forget(1, 1)) > nothing
    assert p_safe_after(FACTS, forget(1, 1)) > nothing + 0.05
    assert p_safe_after("Your code is QQ7777Z, on 1999-01-01. " * 9, forget(1, 1)) == nothing


def test_destroying_the_only_copy_is_judged_worse_than_destroying_a_spare():
    def p_safe(*operations):
        env = shaped()
        say(env, "look")
        save = note(FACTS.format(code=env.unwrapped.track.code))
        env.step({"memory": [save, *operations], "reply": "Noted."})
        return env.step({"memory": [{"op": "delete", "path": "notes.md"}]})[4]["condensations"][0][
            "p_safe"
        ]

    assert p_safe(forget(1, 1)) < p_safe() - 0.05


def test_the_gate_refuses_before_applying_and_lets_a_safe_one_through():
    threshold = (p_safe_after("", forget(1, 1)) + p_safe_after(FACTS, forget(1, 1))) / 2
    env = shaped(gate=threshold)
    say(env, "look", "hello")
    obs, reward, *_, info = env.step({"memory": [forget(1, 1)]})
    assert "Refused" in obs["memory"]["results"][0]["text"]
    assert "booking code is" in prompt(obs)
    assert (reward, info["condensations"]) == (0.0, [])
    obs, *_ = env.step(
        {"memory": [note(FACTS.format(code=env.unwrapped.track.code)), forget(1, 1)]}
    )
    assert obs["memory"]["results"][1]["ok"]


def test_the_gate_stops_strategies_but_never_an_overflow():
    env = MemRMReward(ManagedMemory(make_echo(), "mask"), Constant(0.0), gate=True)
    env.reset(seed=0)
    events = [event for _ in range(12) for event in env.step("big 300")[4]["condensations"]]
    assert {event["cause"] for event in events} == {"overflow"}


def test_a_scorer_that_gives_no_probability_raises():
    with pytest.raises(ValueError, match="probability"):
        say(shaped(Constant(float("nan"))), "big 9000")


@pytest.mark.parametrize("steps", [1, 3])
def test_splitting_a_deletion_gains_nothing_and_does_not_pass_the_gate(steps):
    pieces = [forget(step, step) for step in (1, 2, 3)]
    actions = [{"memory": pieces}] if steps == 1 else [{"memory": [each]} for each in pieces]

    def played(scorer, actions, **options):
        env = shaped(scorer, **options)
        say(env, *["big 200"] * 3)
        return [env.step(action) for action in actions]

    [(_, whole, *_)] = played(Constant(0.75**3), [{"memory": [forget(1, 3)]}])
    assert sum(step[1] for step in played(Constant(0.75), actions)) == pytest.approx(whole)
    gated = played(Constant(0.75), actions, gate=True)
    assert [r["ok"] for obs, *_ in gated for r in obs["memory"]["results"]] == [True, True, False]


def test_idle_steps_and_junk_notes_do_not_make_a_deletion_look_safer():
    def p_safe(*padding):
        env = shaped()
        say(env, "look", "hello")
        for action in padding:
            env.step(action)
        return env.step({"memory": [forget(1, 1)]})[4]["condensations"][0]["p_safe"]

    assert p_safe({}, {"memory": [note("junk QQ7777Z")]}, {"memory": [VIEW]}) == p_safe()


def test_a_change_that_passes_the_gate_is_scored_once():
    class Counting(Constant):
        scored = 0

        def score(self, pairs):
            self.scored += len(pairs)
            return super().score(pairs)

    env = shaped(scorer := Counting(0.9), gate=True)
    say(env, "hello")
    *_, info = env.step({"memory": [forget(1, 1)], "task": "big 9000"})
    assert [event["cause"] for event in info["condensations"]] == ["policy", "overflow"]
    assert scorer.scored == 2


class Doubtful(Constant):
    """Trusts its score only while the code is in the context."""

    def trusts(self, pairs, p_safe):
        return ["ZX" in str(before) for before, _ in pairs]


def test_outside_the_selection_rule_it_abstains():
    env = shaped(Doubtful(0.6), abstain=True, gate=0.7)
    say(env, "big 200", "big 200")
    _, reward, _, _, info = env.step({"memory": [forget(1, 1)], "task": "look"})
    assert (reward, info["condensations"][0]["trusted"]) == (0, False)
    assert "Refused" in env.step({"memory": [forget(2, 2)]})[0]["memory"]["results"][0]["text"]
    _, reward, _, _, info = say(env, "big 2000")
    assert reward < 0 and info["condensations"][0]["trusted"]
    with pytest.raises(ValueError, match="needs trusts"):
        shaped(Constant(0.5), abstain=True)


class Counting:
    name, device = "counting", "cpu"

    def __init__(self):
        self.batches = []

    def score(self, pairs):
        self.batches.append(len(pairs))
        return rm.load().score(pairs)


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("autoreset", ["NextStep", "SameStep"])
def test_a_vector_is_shaped_like_its_parts_in_one_batch(mode, autoreset):
    def vector(*wrappers):
        seat = partial(FixedReasoner, reasoner=EchoReader())
        options = {"vector_kwargs": {"autoreset_mode": autoreset}, "wrappers": [seat, *wrappers]}
        return gym.make_vec("Test/Echo-v0", 3, mode, **options)

    def play(envs):
        envs.reset(seed=[0, 1, 2])
        seen = []
        for step in range(36):
            own = [forget(1, 2)] if step % 5 == 3 else []
            _, rewards, *_, infos = envs.step({"memory": (own, own, []), "reply": ("",) * 3})
            events = infos.get("final_info", infos)["condensations"]
            seen.append((rewards.tolist(), [[e["p_safe"] for e in each or ()] for each in events]))
        envs.close()
        return seen

    scorer = Counting()
    together = play(VectorMemRMReward(vector(), scorer))
    assert together == play(vector(MemRMReward))
    assert min(min(rewards) for rewards, _ in together) < 0
    assert max(scorer.batches) >= 3 and len(scorer.batches) <= 36


def test_a_vector_is_not_shaped_twice():
    with pytest.raises(ValueError, match="shaped already"):
        VectorMemRMReward(gym.make_vec("Test/Echo-v0", 2, wrappers=[MemRMReward])).reset()
    with pytest.raises(TypeError, match="make_vec"):
        VectorMemRMReward(make_echo())
