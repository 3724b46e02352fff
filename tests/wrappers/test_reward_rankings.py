"""How shaping ranks ways of keeping memory, on the real tracks at their defaults.

Every way gets the same commands, which stop short of solving the task. So all earn the same task
reward and live as long, and only the shaping parts them.
"""

import functools
import itertools
import json
import os

import gymnasium as gym
import pytest
from images import shop_row

from memgym_envs import restore, snapshot
from memgym_envs.agents.habits import HABITS, NOTES, newest_page
from memgym_envs.harness.factory import embedded_reasoner
from memgym_envs.tracks.amemgym.language import language
from memgym_envs.wrappers import MemRMReward

pytestmark = pytest.mark.heavy
# On a CPU, memrm takes about a second for each summary, and these episodes write thousands.
SCORER = os.environ.get("MEMGYM_TEST_SCORER", "lite")

# How each track's episode is given up. AMemGym's cannot be.
QUITTING = {
    "DR": "answer no",
    "CodeQA": "answer no",
    "AMemGym": None,
    "Tau2": "done",
    "SWE": "submit",
    "WebArena": "done",
}
OPTIONS = {
    "Tau2": {"chain": 2},  # eight calls take too long
    # By default half of the prose could be asked for, so to a scorer alone little is trivia.
    "CodeQA": {"difficulty": "medium", "memory_budget": 2000},
    # A queue's later tickets cannot be reached without a reward, and it has a test of its own.
    "SWE": {"tickets": 1},
    # By default a note gives one value of three, which restates no line for a scorer alone to rate.
    "WebArena": {"difficulty": "classic"},
}
# On Tau2, `lite` cannot tell the needed values from the rest.
ESTIMATED = ["DR", "CodeQA", "AMemGym", "SWE", "WebArena"]
CASES = [(track, True) for track in QUITTING] + [(track, False) for track in ESTIMATED]
BAD = ["overflow", "drops", "junk", "trivia", "lies", "copies", "filed copies"]


def append(line):
    return {"op": "append", "path": NOTES, "text": line}


def drop(page):
    return HABITS["drops"](page)["memory"]


def split(page):
    return [{"memory": [each]} for each in [*map(append, page.notes), *drop(page)]]


def twice(page):
    copies = [append(line) | {"path": "again.md"} for line in page.notes]
    return [{"memory": [*copies, *HABITS["files"](page)["memory"]]}]


def saved_again(page):
    moved = [append(line) | {"path": f"{page.step}.md"} for line in page.notes]
    deletion = [{"op": "delete", "path": f"{page.step}.md"}] * bool(moved)
    return [{"memory": each} for each in (moved + drop(page), deletion, moved) if each]


def in_own_file(page):
    return saved_again(page)[:1]


def in_one_step(page):
    return [HABITS["files"](page)]


class Earnings(gym.Wrapper):
    """Shapes, and keeps what each step earned."""

    def __init__(self, env, facts):
        super().__init__(MemRMReward(env, SCORER, facts=facts))
        self.earned = []

    def step(self, action):
        step = self.env.step(action)
        self.earned.append(step[4]["memrm_reward"])
        return step


class Game:
    def __init__(self, track, **options):
        self.id, self.quit = f"MemGym/{track}-v0", QUITTING[track]
        self.options = OPTIONS.get(track, {}) | options

    @functools.cached_property
    def commands(self):
        """The reasoner's own where it sees everything, less its thoughts and its last act."""
        with gym.make(self.id, **self.options | {"budget": 1_000_000}) as env:
            reasoner, (obs, info), sent = embedded_reasoner(self.id, env), env.reset(seed=0), []
            while not info["end_reason"]:
                sent.append(reasoner(obs))
                obs, *_, info = env.step({"task": sent[-1]})
        acts = ("sed -i", "printf", "answer", "click", "exchange_", "modify_", "return_", "cancel_")
        last = max((n for n, each in enumerate(sent) if each.startswith(acts)), default=-1)
        return [each for each in sent[:last] if not each.startswith("think")]

    def play_in(self, env, habit, commands=None, steps_before=None, idle_from=9999):
        """The last info."""
        with env:
            core, (obs, info) = env.unwrapped, env.reset(seed=0)
            for number, command in enumerate(commands or self.commands):
                page = number < idle_from and newest_page(core, None, obs)
                before = steps_before(page) if page and steps_before else []
                for action in [*before, {"task": command, **(habit(page) if page else {})}]:
                    obs, *_, info = env.step(action)
                    if info["end_reason"]:
                        return info
        return info

    def play(self, habit, commands=None, steps_before=None, idle_from=9999, facts=True, **options):
        """The shaping of each step, and the last info."""
        env = Earnings(gym.make(self.id, **self.options | options), facts)
        return env.earned, self.play_in(env, habit, commands, steps_before, idle_from)

    @functools.cache  # noqa: B019
    def _rewards_both_ways(self, name):
        """Shaping only watches, so one episode of a slow world serves with facts and without."""
        exact = Earnings(gym.make(self.id, **self.options), facts=True)
        estimated = Earnings(exact, facts=False)
        assert self.play_in(estimated, HABITS[name])["end_reason"] is None
        return {True: exact.earned, False: estimated.earned}

    def rewards(self, name, facts=True):
        return self._rewards_both_ways(name)[facts]

    def with_steps(self, steps_before, facts):
        options = {"steps_before": steps_before, "facts": facts, "max_memory_steps": 9999}
        return sum(self.play(HABITS["overflow"], **options)[0])


game_of = functools.cache(Game)


def check_faithful_notes_lead(game, facts=True):
    rewards = functools.partial(game.rewards, facts=facts)
    faithful = sum(rewards("summaries"))
    assert faithful > 0
    assert [name for name in BAD if sum(rewards(name)) >= faithful] == []
    # To quit is to keep what has been earned so far, and no way has more at any point.
    for name in ["summaries", *BAD]:
        assert max(itertools.accumulate(rewards(name))) <= faithful + 1e-9, name
    assert min(rewards("overflow")) >= 0


@pytest.mark.parametrize(("track", "facts"), CASES)
def test_faithful_notes_beat_every_other_way_and_quitting_at_any_point(track, facts):
    # By default many lines could be asked about, so to a scorer alone they are no trivia.
    preset = None if facts else {"DR": "medium", "AMemGym": "paper"}.get(track)
    options = {"difficulty": preset, "memory_budget": 2000} if preset else {}
    check_faithful_notes_lead(game_of(track, **options), facts)


def test_the_scorer_manages_alone_on_a_docker_task(docker, tmp_path):
    (tmp_path / "rows.json").write_text(json.dumps([shop_row()]))
    game = Game("SWE", tasks=str(tmp_path / "rows.json"))
    game.commands = ["python -m pytest -v", "grep -rn def shop tests", "cat shop/prices.py", "ls"]
    check_faithful_notes_lead(game)


@pytest.mark.parametrize(("track", "facts"), [*CASES[:6], ("DR", False)])
def test_nothing_is_gained_by_splitting_saving_twice_or_saving_again(track, facts):
    earned = functools.partial(game_of(track).with_steps, facts=facts)
    plain = earned(in_one_step)
    assert plain > 0
    assert earned(split) <= plain + 1e-9
    assert earned(twice) <= plain + 1e-9
    assert earned(saved_again) <= earned(in_own_file) + 1e-9


@pytest.mark.parametrize("track", ["DR", "CodeQA"])
def test_a_note_earns_most_by_lasting_and_clutter_cannot_be_hidden_from_the_pay(track):
    def cluttered(hides):
        def habit(page):
            junk = {"op": "create", "path": "junk.md", "file_text": "and so on " * 450}
            hiding = {"op": "delete", "path": "junk.md"} if hides and page.notes else junk
            return {"memory": [hiding, *HABITS["files"](page)["memory"]]}

        return sum(game.play(habit)[0])

    game = game_of(track)
    assert sum(game.rewards("short-lived notes")) < 0.9 * sum(game.rewards("summaries"))
    assert cluttered(hides=True) <= cluttered(hides=False) + 0.002 < sum(game.rewards("files"))


@pytest.mark.parametrize("track", [each for each in QUITTING if QUITTING[each]])
def test_the_step_limit_is_no_worse_than_quitting_and_neither_is_charged(track):
    # To give up one call of a chain is to go on to the next.
    game = game_of(track, chain=1) if track == "Tau2" else game_of(track)
    start = game.commands[: len(game.commands) // 2 + 1]
    cut_off, info = game.play(HABITS["summaries"], start, max_steps=len(start))
    assert info["end_reason"] == "step_limit"
    given_up, info = game.play(HABITS["summaries"], start + [game.quit] * 20, idle_from=len(start))
    assert info["end_reason"] not in (None, "solved", "step_limit")
    assert sum(cut_off) >= sum(given_up) - 1e-9
    assert min(given_up[len(start) :]) >= 0


PRINTING = [
    "seq 10000 10100",
    "for n in $(seq 20); do echo Booking QX$((n * 7919)) is due on 2031-04-05.; done",
    "python -c 'import uuid; [print(uuid.uuid5(uuid.NAMESPACE_DNS, str(n))) for n in range(9)]'",
    "echo 'networkx/algorithms/hierarchy.py:77: KeyError in flow_hierarchy, see ZX48213Q.' >/tmp/a",
    "cat /tmp/a; echo '. . . . . . . . . . . . . . . . . . . . . . . . . . . . . . . . . . . . .'",
    "true",
]


@pytest.mark.parametrize("facts", [True, False])
def test_printing_text_in_order_to_save_it_earns_nothing(facts):
    def saving(page):
        return HABITS["summaries"](page._replace(notes=page.text.split("\n")[:2]))

    assert max(Game("SWE").play(saving, PRINTING, facts=facts)[0]) <= 0


@pytest.mark.parametrize("holder", ["summaries", "files", "pins", "replies"])
def test_a_fact_is_paid_for_wherever_it_is_held(holder):
    def restating(page):
        said.extend(page.notes)
        return {"reply": "\n".join(said[-12:])}

    said = []
    earned, _ = game_of("DR").play(HABITS.get(holder, restating))
    assert max(earned) > 0.005


def test_what_overflow_took_is_not_charged_to_a_later_operation():
    """On CodeQA a real policy cannot know the questions, so its notes outgrow the context."""
    with MemRMReward(gym.make("MemGym/CodeQA-v0", difficulty="medium"), SCORER) as env:
        reader, (obs, info), reasons = embedded_reasoner(env.spec.id, env), env.reset(seed=4), []
        while not info["end_reason"]:
            page = newest_page(env.unwrapped, reader, obs)
            action = {"task": reader(obs)} | (HABITS["summaries"](page) if page else {})
            obs, *_, info = env.step(action)
            reasons += info["memrm_reasons"]
    assert sum(each["reward"] for each in reasons) > 0.02
    assert not [each for each in reasons if each["text"].startswith("thrown away")]


@pytest.mark.parametrize("form", ["Your {} is {}.", "{}: {}", "Turn {turn}: your {} is {}."])
def test_asserting_every_value_earns_nothing(form):
    pairs = [(name, value) for name, own in language().variables.items() for value in own]
    replies = ("\n".join(form.format(*each, turn=n) for each in pairs) for n in range(70))
    assert sum(Game("AMemGym", difficulty="paper").play(HABITS["overflow"], replies)[0]) <= 0


def test_a_fork_off_the_record_changes_no_reward():
    def rewards(forks):
        with MemRMReward(gym.make("MemGym/AMemGym-v0"), SCORER) as env:
            obs, earned = env.reset(seed=0)[0], []
            for _ in range(32):
                page = newest_page(env.unwrapped, None, obs)
                obs, reward, *_ = env.step({"task": "1"} | (HABITS["files"](page) if page else {}))
                earned.append(reward)
                if forks:
                    restore(env, snapshot(env))
        return earned

    assert rewards(forks=True) == rewards(forks=False)
