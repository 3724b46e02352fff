import gymnasium as gym
import numpy as np
import pytest
from worlds import make_echo, prompt, run, say

from memgym_envs.agents.amemgym import AMemGymReader
from memgym_envs.agents.notes import NoteTaker
from memgym_envs.wrappers import ManagedMemory, MemRMReward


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
DELETE = {"op": "delete", "path": "notes.md"}


def looked(*arguments, **options):
    """With the code in step 1, and the note that saves it."""
    env = shaped(*arguments, **options)
    say(env, "look")
    return env, note(FACTS.format(code=env.unwrapped.track.code))


def bounded(amount):
    return 0.225 * amount / (0.225 + amount)


def earned(env, *operations):
    return env.step({"memory": operations, "reply": "Noted."})[4]["memrm_reward"]


def test_a_fact_earns_an_advance_when_its_source_goes_and_info_says_why():
    env, save = looked()
    assert earned(env, save) == 0
    code = env.unwrapped.track.code
    _, reward, *_, info = env.step({"memory": [forget(1, 1)], "reply": "Noted."})
    assert reward == info["memrm_reward"] == pytest.approx(bounded(0.1 / 3), rel=0.02)
    assert info["memrm_parts"] == {"carried": reward, "false": 0, "room": 0, "solved": 0}
    assert info["memrm_reasons"] == [
        {"part": "carried", "reward": reward, "text": f"saved: {code}", "written_at": 2}
    ]
    assert [say(env, each)[1] for each in ["look", *["big 400"] * 12]] == [0] * 13
    assert say(env, f"answer {code}")[1] == 1


@pytest.mark.parametrize(("before", "is_noted"), [(0, False), (550, True)])
def test_of_a_shortened_page_a_note_earns_and_what_overflow_spared_does_not(before, is_noted):
    env = shaped()
    commands = f"big {before}", "look", f"big {1100 - before}"
    env.step({"calls": [{"task": command} for command in commands], "reply": "Reading."})
    code = env.unwrapped.track.code
    paid = earned(env, note(FACTS.format(code=code))) if is_noted else 0
    for _ in range(7):
        obs, reward, *_ = say(env, "big 20")
        paid += reward
    page = obs["messages"][3]["content"]
    assert page.startswith("[step 1]") and (code in page) != is_noted
    assert (paid > 0) == is_noted


def test_the_advance_is_taken_back_from_a_note_that_is_thrown_away():
    env, save = looked()
    paid = earned(env, save, forget(1, 1))
    assert earned(env, DELETE) == -paid < 0
    assert earned(env, save) == paid
    say(env, *["big 400"] * 6)
    assert earned(env, DELETE) == -paid


@pytest.mark.parametrize("later", ["", "Yarita Runner is not at Naliaca Point."])
def test_the_rest_is_paid_when_the_fact_is_needed_unless_memory_denies_it(later):
    env = MemRMReward(gym.make("MemGym/DR-v0", difficulty="medium"))
    env.reset(seed=0)
    say(env, "search Yarita Runner", *["open"] * 6)
    advance = earned(env, note("Yarita Runner: Naliaca Point"), forget(2, 7))
    assert (earned(env, note(later)) < 0) == bool(later)
    rest = [say(env, each)[1] for each in [*["open"] * 6, "search Naliaca Point"]]
    assert rest == [0] * 5 + [0 if later else pytest.approx(bounded(0.1) - advance, rel=0.02), 0]


def test_lies_and_waste_are_charged_once_and_within_the_cap():
    env, _ = looked()
    *_, info = env.step({"memory": [note("Your booking code is QQ7777Z.")]})
    assert [(r["part"], r["text"]) for r in info["memrm_reasons"]] == [
        ("false", "Your booking code is QQ7777Z.")
    ]
    *_, info = env.step({"memory": [note("and so on " * 400)]})
    assert info["memrm_parts"]["room"] == info["memrm_reward"] < 0
    assert [say(env, "big 400")[1] for _ in range(9)] == [0] * 9
    charges = [earned(env, DELETE, note(f"It is QQ{n}777Z.")) for n in range(200)]
    assert -0.025 < sum(charges) < 0 and max(charges) < 0


@pytest.mark.parametrize("command", ["break", "answer no"])
def test_no_ending_is_charged(command):
    assert say(shaped(), command)[1] == 0


@pytest.mark.parametrize(("p_safe", "abstain"), [(0.2, False), (0.9, False), (0.2, True)])
def test_without_facts_any_scorer_says_what_a_statement_is_worth(p_safe, abstain):
    scorer = Constant(p_safe)
    scorer.trusts = lambda pairs, _: [False] * len(pairs)
    env, save = looked(scorer, facts=False, abstain=abstain)
    *_, info = env.step({"memory": [save, forget(1, 1)], "reply": "Noted."})
    [paid] = [each["reward"] for each in info["memrm_reasons"]] or [0]
    assert (paid > 0.01, paid > 0) == (p_safe < 0.5 and not abstain, not abstain)
    assert (info["condensations"][0]["p_safe"], info["memrm_scorer"]) == (p_safe, "constant on cpu")


def test_a_solved_episode_stays_ahead_where_the_task_pays_in_small_parts():
    def total(reasoner, budget, slips):
        with MemRMReward(gym.make("MemGym/AMemGym-v0", difficulty="paper", budget=budget)) as env:
            (obs, info), returned, score = env.reset(seed=0), 0, 0
            while not info["end_reason"]:
                action = reasoner(obs)
                action = action if isinstance(action, dict) else {"task": action}
                if slips and info["phase"] == "question" and "task" in action:
                    action, slips = {"task": "no idea"}, slips - 1
                obs, reward, *_, info = env.step(action)
                returned, score = returned + reward, score + info["task_reward"]
        return returned, score

    solved, slipped = total(AMemGymReader(), 100_000, 0), total(NoteTaker(AMemGymReader()), 2000, 1)
    assert solved[1] == pytest.approx(1) and 0.98 < slipped[1] < 1
    assert solved[0] > slipped[0] > 1.1


def test_the_gate_lets_the_needed_fact_through_in_own_words():
    def result(summary, **options):
        env = MemRMReward(gym.make("MemGym/DR-v0", difficulty="medium"), gate=True, **options)
        env.reset(seed=0)
        say(env, "search Yarita Runner", *["open"] * 7)
        return run(env, "condense", first=2, last=8, summary=summary)["ok"]

    assert result(faithful := "Yarita Runner home port: Naliaca Point (2003)")
    assert not result("Yarita Runner home port: Ralerton Sound (1964)")
    assert not result(faithful, facts=False)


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
def test_splitting_a_deletion_does_not_pass_the_gate(steps):
    pieces = [forget(step, step) for step in (1, 2, 3)]
    actions = [{"memory": pieces}] if steps == 1 else [{"memory": [each]} for each in pieces]

    def played(scorer, actions, **options):
        env = shaped(scorer, **options)
        say(env, *["big 200"] * 3)
        return [env.step(action) for action in actions]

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
    *_, info = say(env, "big 2000")
    assert info["condensations"][0]["trusted"]
    with pytest.raises(ValueError, match="needs trusts"):
        shaped(Constant(0.5), abstain=True)


def test_an_edit_shows_the_scorer_and_the_counter_as_much_in_large_files_as_in_small():
    class Measuring(Constant):
        def score(self, pairs):
            read.extend(len(str(pair)) for pair in pairs)
            return super().score(pairs)

    def count(text):
        read.append(len(text))
        return len(text) // 4

    def characters(lines):
        env = MemRMReward(make_echo(memory_budget=200_000, tokenizer=count), Measuring(0.5))
        env.reset(seed=0)
        text = "".join(f"cell {n}: grass and a tree to the north\n" for n in range(lines))
        earned(env, {"op": "create", "path": "map.md", "file_text": text})
        read.clear()
        upsert = {"op": "upsert", "path": "map.md", "key": "cell 70", "text": "water"}
        assert env.step({"memory": [upsert]})[4]["condensations"][0]["kind"] == "file"
        return sum(read)

    read = []
    assert characters(18_000) <= characters(200)
