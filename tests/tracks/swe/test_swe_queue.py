import random
from collections import Counter

import gymnasium as gym
import pytest
from gymnasium.wrappers import RecordEpisodeStatistics
from worlds import play_out, prompt, say, shell

from memgym_envs import restore, snapshot
from memgym_envs.agents.notes import NoteTaker
from memgym_envs.agents.swe import SweFollower
from memgym_envs.harness.episodes import play
from memgym_envs.sandbox import Sandbox
from memgym_envs.tracks.swe.queue.changes import KINDS, CodeChange, ProbeReport
from memgym_envs.tracks.swe.queue.functions import RepoFunction, functions_in
from memgym_envs.tracks.swe.queue.plan import PRESETS, plan_queue
from memgym_envs.tracks.swe.queue.topics import TOPICS, decisions_in
from memgym_envs.tracks.swe.workspace import given_files
from memgym_envs.wrappers import MemRMReward

TOOLZ = {"task_id": "toolz-7ab908b3"}


@pytest.fixture(scope="module")
def queues():
    spaces = gym.make("MemGym/SWE-v0", split="test").unwrapped.track.workspaces
    planned = {}
    for name in spaces.task_ids[::12]:
        rng = random.Random(name)
        repairs = spaces.repairs(name, 10, rng)
        planned[name] = plan_queue(repairs, spaces.functions(name), PRESETS["standard"], rng)
    return spaces, planned


def test_a_change_rests_on_the_latest_word_of_decisions_that_its_ticket_does_not_give(queues):
    reversed_needs = 0
    for queue in queues[1].values():
        standing = {}
        assert Counter(bool(ticket.change) for ticket in queue) == {True: 6, False: 4}
        for number, ticket in enumerate(queue):
            standing |= {each.matter: each for each in decisions_in(ticket.messages)}
            for said in ticket.needs:
                assert standing[said.matter].value == said.value not in ticket.change.request
                reversed_needs += standing[said.matter].reverses
                fact = said.fact(number)
                assert fact.visible_in(queue[said.before].messages)
                assert fact.visible_in(f"{said.matter}: {said.value}")
                assert not fact.visible_in(ticket.change.request)
            ages = [number - said.before for said in ticket.needs if said.matter.function]
            assert not ticket.change or max(ages) >= min(number, 4)
        assert len(standing) > 150
    assert reversed_needs > 10


def test_repairs_vary_and_stay_in_their_split(queues):
    spaces, planned = queues
    tasks = [
        spaces.task(each.repair) for queue in planned.values() for each in queue if each.repair
    ]
    assert {task.split for task in tasks} == {"test"}
    removed = [task for task in tasks if task.bugs[0].kind == "removed_body"]
    assert len(removed) >= len(planned) - 1
    for task in removed:
        compile(text := given_files(task)[task.bugs[0].path], "module", "exec")
        assert text.splitlines()[task.bugs[0].line - 1].strip() == b"raise NotImplementedError"
    unnamed = [
        t for t in tasks if t.bugs[0].function.encode() not in given_files(t)[t.test_files[0]]
    ]
    assert len(unnamed) >= len(planned)


MODULE = b'''\
def total(items, start):
    """The sum."""
    for item in items:
        start += item
    yield start
'''
FUNCTION = RepoFunction("demo.py", "demo", "total", "items")


@pytest.fixture(scope="module")
def behaviour():
    sandbox = Sandbox({}, import_paths=(".",))

    def behaviour(change, edit):
        start = f"rm -f /tmp/probe.json; cat > demo.py <<'EOF'\n{MODULE.decode()}EOF\n"
        assert sandbox.run(start + edit, 30).exit_code == 0
        return change.probe(sandbox, 30)

    yield behaviour
    sandbox.close()


def drawn(kind, seed=0):
    rng = random.Random(seed)
    return CodeChange(kind, FUNCTION, tuple(TOPICS[each].draw(rng) for each in KINDS[kind].topics))


@pytest.mark.parametrize("kind", KINDS)
def test_a_change_passes_only_with_every_value_right(behaviour, kind):
    change = drawn(kind)
    reference = behaviour(change, change.reference)
    assert change.is_met(reference, reference)
    assert not change.is_met(behaviour(change, "true"), reference)
    for place, value in enumerate(change.values):
        others = (drawn(kind, seed).values[place] for seed in range(1, 20))
        values = list(change.values)
        values[place] = next(each for each in others if each != value)
        assert not change._replace(values=tuple(values)).is_met(reference, reference)
    gutted = f"{change.reference}\nsed -i 's/in items:/in ():/' demo.py"
    assert not change.is_met(behaviour(change, gutted), reference)


@pytest.mark.parametrize("kind", ["deprecate", "trace", "rename"])
def test_guessing_twice_fails(behaviour, kind):
    change = drawn(kind)
    both = behaviour(change, f"{change.reference}\n{drawn(kind, 1).reference}")
    assert not change.is_met(both, behaviour(change, change.reference))


def test_another_way_of_making_a_change_passes(behaviour):
    change = CodeChange("cap", FUNCTION, ("LookupError", "[E0000]", "E1234", "500"))
    edit = """cat >> demo.py <<'EOF'
from collections.abc import Sized
class TooLarge(LookupError): pass
_total = total
def total(items, start):
    if isinstance(items, Sized) and len(items) >= 501:
        raise TooLarge(f"[E1234]: got {len(items)} items")
    return _total(items, start)
EOF"""
    assert change.is_met(behaviour(change, edit), behaviour(change, change.reference))


def test_a_release_may_be_written_with_a_v():
    change = CodeChange("deprecate", FUNCTION, ("FutureWarning", "26.8", "find_ridge"))
    for release, is_met in (("v26.8", True), ("v126.8", False), ("v26.81", False)):
        seen = ("FutureWarning", f"Use find_ridge. This goes in {release}.")
        report = ProbeReport(usual=("", ""), seen=[seen])
        assert change.is_met(report, report) == is_met


def test_an_exception_that_inherits_from_several_guesses_fails(behaviour):
    change = CodeChange("cap", FUNCTION, ("LookupError", "[E0000]", "E1234", "500"))
    hedged = "echo 'class LookupError(LookupError, TypeError): pass' >> demo.py"
    reference = behaviour(change, change.reference)
    assert not change.is_met(behaviour(change, f"{change.reference}\n{hedged}"), reference)


def test_only_functions_that_the_probe_can_reach_are_changed():
    source = b"""
@cached
def decorated(x): pass
def one_line(x): return x
def _private(x):
    pass
def optional(x=1):
    pass
def replaced(x):
    pass
replaced = wrap(replaced)
def plain(x, *, y):
    pass
"""
    assert [each.name for each in functions_in("a.py", "a", source)] == ["plain"]


def test_only_memory_carries_over_and_messages_are_shown_once():
    with gym.make("MemGym/SWE-v0", ticket_steps=4) as env:
        obs, _ = env.reset(seed=0, options=TOOLZ)
        queue = env.unwrapped.track.queue
        assert not decisions_in(prompt(obs))
        assert queue[0].messages in shell(env, "ticket; echo x > /tmp/n; touch n; export N=1")
        assert "Ticket 1 of 10" in (again := shell(env, "ticket; cat /opt/bin/* /opt/*.txt"))
        assert not decisions_in(again)
        _, reward, terminated, *_ = say(env, "submit")
        assert (reward, terminated) == (0, False)
        assert "gone" in shell(env, "[ ! -e /tmp/n -a ! -e n -a -z \"$N\" ] && echo go''ne")
        obs, *_, info = say(env, "true", "true", "true")
        assert "Ticket 2 is closed unsolved" in obs["messages"][-1]["content"]
        assert queue[2].messages in obs["messages"][-1]["content"]
        *_, terminated, _, info = say(env, *["submit"] * 8)
        assert (terminated, info["end_reason"], info["tickets_solved"]) == (True, "wrong_answer", 0)


def test_notes_win_what_overflow_loses():
    def after_giving_up_four(reasoner):
        commands = ["ticket", "head -c 2500 toolz/itertoolz.py", "submit"] * 4

        def act(obs):
            action = reasoner(obs)
            notes = [] if isinstance(action, str) else action["memory"]
            return {"memory": notes, "task": commands.pop(0)} if commands else action

        with RecordEpisodeStatistics(MemRMReward(gym.make("MemGym/SWE-v0", tickets=6))) as env:
            result = play(env, act, *env.reset(seed=0, options=TOOLZ))
            return result | {"shaping": env.return_queue[0] - result["score"]}

    follower = SweFollower(gym.make("MemGym/SWE-v0").unwrapped.track)
    silent, noting = map(after_giving_up_four, (follower, NoteTaker(follower)))
    assert (silent["score"], noting["score"]) == (0, pytest.approx(2 / 6))
    assert silent["failures"]["write_failure"] > 0.3
    assert noting["shaping"] > max(silent["shaping"], 0)


def test_a_whole_queue_is_solved_and_forks_in_a_later_ticket():
    options = {"tickets": 4, "budget": 50_000}
    with gym.make("MemGym/SWE-v0", **options) as env, gym.make("MemGym/SWE-v0", **options) as other:
        obs, info = env.reset(seed=0, options=TOOLZ)
        follower, total = SweFollower(env.unwrapped.track), 0.0
        while "The edit is made" not in obs["messages"][-1]["content"]:
            obs, reward, *_, info = say(env, follower(obs))
            total += reward
        assert (total, info["tickets_solved"]) == (0.5, 2)
        fork = snapshot(env)
        path = env.unwrapped.track.queue[2].change.function.path
        breaking = f"sed -i '$ a del {other_function(env, path)}' {path}"
        assert "other tests broke" in say(env, breaking, "submit")[0]["messages"][-1]["content"]
        assert play_out(other, follower, restore(other, fork)[0])[1]["end_reason"] == "solved"


def other_function(env, path):
    track = env.unwrapped.track
    functions = track.workspaces.functions(TOOLZ["task_id"])
    own = track.queue[2].change.function
    name = next(each.name for each in functions if each.path == path and each != own)
    return f"{name}.__doc__; {name}.__code__ = (lambda *a, **k: None).__code__"


def test_starter_takes_one_short_command_a_ticket():
    with gym.make("MemGym/SWE-v0") as env:
        obs, info = env.reset(seed=0, options=TOOLZ | {"difficulty": "starter"})
        result = play(env, SweFollower(env.unwrapped.track), obs, info)
        assert (result["score"], result["steps"]) == (1, 9)
        assert env.unwrapped.memory.used < 2000
        env.reset(seed=0, options=TOOLZ)
        given = shell(env, "ls").split("```bash\n")[1].partition("\n")[0]
        assert say(env, given, given)[1] == pytest.approx(1 / 3)  # with no submit


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"tickets": 0}, "at least 1"),
        ({"tickets": 101}, "at most 100"),
        ({"tickets": 1, "difficulty": "starter"}, "shape a queue"),
        ({"difficulty": "hard"}, "starter, standard"),
    ],
)
def test_bad_arguments_are_named(options, complaint):
    with pytest.raises(ValueError, match=complaint):
        gym.make("MemGym/SWE-v0", **options)
