import json
import os
import random
import signal
import subprocess
import sys
import time

import gymnasium as gym
import pytest
from hypothesis import given
from hypothesis import strategies as st
from paths import python_path
from servers import Scripted, completion, failure
from worlds import make_echo, prompt

from memgym_envs import compare, evolve, restore, snapshot
from memgym_envs.evolution import gate
from memgym_envs.evolution.reviewers import in_parts, read_proposal
from memgym_envs.evolution.scaffold_edits import edits_of
from memgym_envs.memory_spaces.scaffold import (
    Scaffold,
    parse_scaffold,
    read_scaffold,
    scaffold_text,
)
from memgym_envs.memory_spaces.scaffolds import shipped_scaffolds
from memgym_envs.memory_spaces.tokens import token_counter
from memgym_envs.models import ModelError
from memgym_envs.wrappers import Scaffolded, read_trajectories

ECHO = "Test/Echo-v0"
SMALL = {"options": {"budget": 1200}, "review": 1, "selection": 6, "test": 4}
FILE = '[[memory.files]]\npath = "notes.txt"\ntopics = ["*"]\n'
# Its file is written and never read.
BLIND = f'[memory]\noperations = ["append"]\nskip_known = true\nrecent_steps = 0\n{FILE}'
SEEING = f'{BLIND}show = "all"\n'
HOOK = """def after_step(observation, files):
    print("noise")
    if "code" in observation:
        return [{"op": "append", "path": "kept.txt", "text": observation}]
"""


@pytest.fixture
def blind(tmp_path):
    (file := tmp_path / "blind.toml").write_text(
        f'format = "memgym-scaffold"\nversion = 1\n{BLIND}'
    )
    return file


def proposing(text, change="Something."):
    return f"The code was lost.\nCHANGE: {change}\n```toml\n{text}\n```"


def reviewer_of(*replies):
    left = iter(replies)
    return Scripted(lambda asked: next(left) if "CHANGE:" in asked else "Step 1 was lost.")


def verdicts(ledger):
    return [each["verdict"] for each in ledger["rounds"][1:]]


def hooked(source):
    files = [{"path": "kept.txt", "show": "all"}]
    return Scaffold.model_validate({"memory": {"hook": source, "files": files, "recent_steps": 0}})


def test_a_planted_fault_is_found_and_repaired(tmp_path, blind):
    ledger = evolve(ECHO, tmp_path / "run", scaffold=blind, rounds=2, beside=["full"], **SMALL)
    first, test = ledger["rounds"][1], ledger["test"]["rows"]
    assert (first["verdict"], ledger["best"]) == ("kept", 1)
    assert "notes.txt were out of sight" in first["diagnosis"]
    assert '+show = "all"' in first["diff"]
    assert [row["score"]["mean"] for row in test.values()] == [0, 1, 1]
    assert json.loads((tmp_path / "run/ledger.json").read_text()) == ledger
    strategy = f"files({tmp_path / 'run/best.toml'})"
    assert compare(ECHO, [strategy], 2, tmp_path, SMALL["options"])["rows"][-1]["score"] == 1


def test_a_fault_planted_in_a_real_games_scaffold_is_repaired(tmp_path):
    text = shipped_scaffolds("crafter")["tuned"].read_text()
    (file := tmp_path / "hidden.toml").write_text(text.replace('show = "all"', "show = 0"))
    file.write_text(file.read_text().replace('"search", "tail", ', ""))
    sizes = {"review": 1, "selection": 6, "test": 2, "options": {"max_steps": 120}}
    ledger = evolve("MemGym/Crafter-v0", tmp_path / "run", scaffold=file, rounds=1, **sizes)
    assert verdicts(ledger) == ["kept"]
    repaired = read_scaffold(tmp_path / "run/best.toml")
    assert [each.show for each in repaired.memory.files] == ["all", "all"]
    assert repaired.play == read_scaffold(file).play


def episodes(scores, **figures):
    return [
        {"task_id": str(n), "seed": n, "score": score, "end_reason": "done", "failures": None}
        | {"figures": {name: values[n] for name, values in figures.items()}}
        for n, score in enumerate(scores)
    ]


def test_the_gate_turns_down_noise_that_a_rise_in_the_mean_would_take():
    rng, kept, rose, real = random.Random(0), 0, 0, 0
    for _ in range(100):
        old, new = ([rng.gauss(0.5, 0.15) for _ in range(24)] for _ in range(2))
        waste = [[rng.random() for _ in old] for _ in range(2)]
        theirs = episodes(old, redundant_writes=waste[0])
        kept += gate.judge(episodes(new, redundant_writes=waste[1]), theirs, gate.WASTE)[0]
        real += gate.judge(episodes([each + 0.15 for each in new]), theirs, gate.WASTE)[0]
        rose += sum(new) > sum(old)
    assert kept < 9 and rose > 40 and real > 70


def test_less_waste_wins_only_at_no_cost_in_score():
    scores, much, little = [0.5] * 8, [0.6, 0.7] * 4, [0.1, 0.0] * 4
    theirs = episodes(scores, redundant_writes=much)
    assert gate.judge(episodes(scores, redundant_writes=little), theirs, gate.WASTE)[0]
    assert not gate.judge(
        episodes([0.4, *scores[1:]], redundant_writes=little), theirs, gate.WASTE
    )[0]
    assert not gate.judge(episodes(scores, redundant_writes=[None] * 8), theirs, gate.WASTE)[0]


def test_an_outage_stops_the_run_and_costs_no_round(tmp_path, blind):
    def answer(_asked):
        is_down = (tmp_path / "versions/version-1.toml").exists() and not recovered
        return ModelError("The server is down.") if is_down else "```action\nanswer x\n```"

    recovered, run = False, {"scaffold": blind, "model": Scripted(answer), "rounds": 1, **SMALL}
    with pytest.raises(RuntimeError, match="6 of 6 episodes were lost"):
        evolve(ECHO, tmp_path, reviewer=reviewer_of(proposing(SEEING)), **run)
    recovered = True
    ledger = evolve(ECHO, tmp_path, reviewer=reviewer_of(), **run)
    assert ledger["rounds"][1]["selection"]["episodes"] == 6


def test_a_model_at_a_server_completes_the_loop_through_bad_replies(
    tmp_path, blind, server, memgym
):
    replies = iter(
        [
            "I would rather not.",
            proposing("[memory"),
            proposing(f"{SEEING}colour = 3"),
            proposing(f'{SEEING}\n[play]\nadvice = "Answer ZX1000Q."'),
            proposing(BLIND.replace("recent", 'hook = "import os"\nrecent')),
            proposing(BLIND),
            proposing(BLIND.replace("recent", 'log = "Try harder."\nrecent'), "Noise."),
            proposing(SEEING, "Show <b>it</b>."),
            proposing(f"{SEEING}keep = 1".replace('"*"', '"other"'), "Worse."),
        ]
    )
    server.answer = lambda body: completion(
        next(replies) if "CHANGE:" in body["messages"][-1]["content"] else "Step 1 was lost."
    )
    words = ["--env", "worlds:Test/Echo-v0", "--scaffold", blind, "--budget", 1200, "--rounds", 9]
    words += ["--review", 1, "--selection", 6, "--test", 4, "--workers", 1]
    printed = memgym("evolve", *words, "--reviewer", f"judge@{server.url}")
    ledger = json.loads((tmp_path / "runs/evolve-echo-v0/ledger.json").read_text())
    assert verdicts(ledger) == ["invalid"] * 6 + ["rejected", "kept", "rejected"]
    last = server.bodies[-1]["messages"][-1]["content"]
    for reason in ("No scaffold", "not valid TOML", "colour", "[play]", "Hooks are off", "round 0"):
        assert reason in last and reason in printed
    assert "which is a loss" in ledger["rounds"][-1]["reason"]
    assert ledger["test"]["rows"]["version-8"]["score"]["change"] == 1
    assert "<b>" not in (tmp_path / "runs/evolve-echo-v0/ledger.md").read_text()


def test_a_long_episode_is_read_whole_within_the_context(tmp_path, server):
    count = token_counter()

    def answer(body):
        if count(asked := body["messages"][-1]["content"]) > 3000:
            return failure(400, "This model's maximum context length is 3000 tokens.")
        text = proposing(SEEING) if "CHANGE:" in asked else "Much was lost here. " * 40
        return completion(text, usage=None)

    server.answer = answer
    sizes = SMALL | {"selection": 2, "test": 2, "options": {"max_steps": 1000}, "context": 8000}
    evolve("Test/Endless-v0", tmp_path, reviewer=f"judge@{server.url}", rounds=1, **sizes)
    asked = [body["messages"][-1]["content"] for body in server.bodies]
    read = "\n".join(each for each in asked if count(each) <= 3000)
    assert all(f"[step {step}]\n" in read for step in range(1001))
    assert "The file notes.txt at the end" in read and "Merge them" in read
    assert count(asked[-1]) <= 3000 and "CHANGE:" in asked[-1]


@given(st.lists(st.text("ab \né漢", max_size=300), max_size=8), st.integers(20, 200))
def test_parts_fit_and_lose_nothing(texts, tokens):
    parts = list(in_parts(texts, tokens))
    assert all(token_counter()(part) <= tokens + 2 for part in parts)
    assert "".join("".join(parts).split()) == "".join("".join(texts).split())


def test_the_last_block_is_the_proposal():
    reply = "It was:\n```\nold\n```\n**Change:** Less.\r\n"
    reply += "````toml\r\na = '''\n```\nx\n```\n'''\n````\r\nBye"
    assert read_proposal(reply)[::2] == ("a = '''\n```\nx\n```\n'''\n", "Less.")
    assert read_proposal("```\nold\n```\nNow:\n```toml\nnew\n```").text == "new\n"
    nested = "````\nold\n````\nCHANGE: x\n```\nSay:\n```\nthis\n```\nBriefly.\n```"
    assert read_proposal(nested).text == "Say:\n```\nthis\n```\nBriefly.\n"
    assert read_proposal("```\nnew\n```\nCHANGE: Late.")[::2] == ("new\n", "Late.")
    assert read_proposal("```toml\nnever closed").text == ""


def test_the_three_sets_of_tasks_never_meet(tmp_path, blind):
    reviewer = reviewer_of(proposing(SEEING))
    evolve(ECHO, tmp_path, scaffold=blind, reviewer=reviewer, rounds=1, **SMALL)
    lines = map(json.loads, (tmp_path / ".journal.jsonl").read_text().splitlines())
    played = [each["value"] for each in lines if "task_id" in str(each["value"])[:200]]
    stages = [{e["task_id"] for e in played if e["seed"] // 10**6 == n} for n in range(3)]
    assert all(stages) and len(set.union(*stages)) == sum(map(len, stages))
    assert {each.task_id for each in read_trajectories(tmp_path / "episodes")} == stages[0]
    assert [each["seed"] // 10**6 for each in played][-8:] == [2] * 8


def test_a_killed_run_resumes_to_the_same_ledger(tmp_path, blind, memgym):
    words = ["evolve", "--env", "worlds:Test/Echo-v0", "--scaffold", str(blind), "--workers", "1"]
    words += ["--budget", "1200", "--rounds", "3", "--selection", "40", "--test", "4", "--out"]
    environment = os.environ | {"PYTHONPATH": python_path()}
    command = [sys.executable, "-m", "memgym_envs", *words, "killed"]
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=subprocess.DEVNULL) as run:
        journal = tmp_path / "killed/.journal.jsonl"
        while run.poll() is None and not (journal.exists() and "proposal 1" in journal.read_text()):
            time.sleep(0.005)
        run.kill()
    assert run.returncode == -signal.SIGKILL
    for out in ("killed", "whole"):
        memgym(*words, out)
    ledgers = [(tmp_path / out / "ledger.json").read_text() for out in ("killed", "whole")]
    assert ledgers[0] == ledgers[1]
    assert len(journal.read_text().splitlines()) == len(
        (tmp_path / "whole" / journal.name).read_text().splitlines()
    )
    assert "other settings" in memgym(*words, "killed", "--seed", 1, status=1)


def test_a_second_look_at_the_test_tasks_is_told(tmp_path, blind):
    for rounds in (0, 1):
        ledger = evolve(ECHO, tmp_path, scaffold=blind, rounds=rounds, **SMALL)
    assert ledger["test"]["looks"] == 2
    assert "was extended" in (tmp_path / "ledger.md").read_text()


@pytest.mark.parametrize("game", ["Crafter", "NetHack", "DR"])
def test_every_edit_gives_a_valid_scaffold(game):
    with Scaffolded(gym.make(f"MemGym/{game}-v0")) as env:
        scaffold, rng = env.scaffold, random.Random(0)
    for _ in range(40):
        edit = rng.choice(edits_of(scaffold.memory))
        scaffold = scaffold.model_copy(update={"memory": edit.applied(scaffold.memory)})
        assert parse_scaffold(scaffold_text(scaffold), "") == scaffold


def test_a_hook_is_refused_unless_asked_for_and_forks_exactly():
    with pytest.raises(ValueError, match="hooks=True"):
        Scaffolded(make_echo(), hooked(HOOK))
    with Scaffolded(make_echo(), hooked(HOOK), hooks=True) as env:
        env.reset(seed=0)
        before = snapshot(env)
        ends = []
        for _ in range(2):
            restore(env, before)
            ends.append([env.step({"task": each})[0]["messages"] for each in ("look", "a", "b")])
        assert ends[0] == ends[1]
        assert env.unwrapped.track.code in prompt({"messages": ends[0][-1]})


def test_a_hook_cannot_reach_the_hosts_files(tmp_path):
    (secret := tmp_path / "secret.txt").write_text("mine")
    source = f"def after_step(observation, files):\n    open({str(secret)!r}, 'r+').write('lost')\n"
    with Scaffolded(make_echo(), hooked(source), hooks=True) as env:
        env.reset(seed=0)
        with pytest.warns(UserWarning, match="hook failed"):
            assert "secret.txt" in env.step({"task": "look"})[4]["hook_error"]
    assert secret.read_text() == "mine"


@pytest.mark.filterwarnings("ignore:The scaffold's hook")
def test_proposed_hooks_are_judged_like_any_revision(tmp_path, blind, monkeypatch):
    monkeypatch.setattr("memgym_envs.wrappers.scaffold_hook.SECONDS", 3)
    start = "def after_step(observation, files):\n    "
    sources = [
        f"{start}1 / 0",
        f"{start}return [{{'op': 'pin'}}]",
        f"{start}while True: pass",
        HOOK,
    ]
    reviewer = reviewer_of(*(proposing(scaffold_text(hooked(each))) for each in sources))
    ledger = evolve(
        ECHO, tmp_path, scaffold=blind, hooks=True, reviewer=reviewer, rounds=4, **SMALL
    )
    assert verdicts(ledger) == ["invalid"] * 3 + ["kept"]
    assert all(x in reviewer.asked[-1] for x in ("ZeroDivision", "must return", "took over"))


USERS = {"review": 4, "selection": 8, "test": 3}
USERS["options"] = {"periods": 5, "memory_budget": 400, "quiz": True}


def test_the_write_policy_loses_less_after_evolution_and_only_from_then_on(tmp_path):
    ledger = evolve("MemGym/AMemGym-v0", tmp_path, **USERS)
    assert len(ledger["rounds"]) == 6
    for each in filter(None, (entry["selection"] for entry in ledger["rounds"])):
        failures = sum(each[f"{kind}_failure"]["mean"] for kind in ("write", "read", "use"))
        assert failures == pytest.approx(1 - each["score"]["mean"])
    before, evolved, throughout = (
        r["write_failure"]["mean"] for r in ledger["test"]["rows"].values()
    )
    assert before > evolved >= throughout
    first = json.loads((tmp_path / "best.json").read_text())["instructions"][1]["from_period"]
    assert first == next(each["round"] for each in ledger["rounds"] if each["verdict"] == "kept")


def test_a_revision_reaches_a_writer_model_in_its_period(tmp_path):
    writer, sizes = Scripted("NONE"), {"difficulty": "paper", "periods": 2, "questions": 2}
    strategy = "awi(buffer=0, revisions={2: 'Note pets.'})"
    run = {"writer": writer, "noise": False, "record": True, "workers": 1}
    results = compare("MemGym/AMemGym-v0", [strategy], 1, tmp_path, sizes, **run)
    episode = read_trajectories(tmp_path / "episodes" / results["episodes"][-1]["recording"])[0]
    periods = [s["info"]["period"] for s in episode.steps if s["info"]["phase"] in ("chat", "end")]
    assert ["Note pets." in asked for asked in writer.asked] == [each == 2 for each in periods]


@pytest.mark.parametrize(
    ("arm", "told"), [("none", [0, 0]), ("question-only", [1, 0]), ("complete", [1, 1])]
)
def test_each_arm_shows_the_reviewer_its_own_feedback(tmp_path, arm, told):
    reviewer = reviewer_of(proposing("Note pets."))
    options = {"periods": 1, "questions": 2}
    run = {"review": 1, "selection": 2, "test": 2, "options": options}
    ledger = evolve("MemGym/AMemGym-v0", tmp_path, feedback=arm, reviewer=reviewer, **run)
    asked = "\n".join(reviewer.asked)
    assert [mark in asked for mark in ("Memories shown", "It depended on")] == told
    assert "Note pets." in ledger["rounds"][1]["diff"]


@pytest.mark.parametrize(
    ("words", "error"),
    [
        ("--env dr --feedback none", "for MemGym/AMemGym-v0"),
        ("--env amemgym --feedback some", "question-only"),
        ("--env amemgym --assistant window", "awi or awe"),
        ("--env amemgym --reviewer random", "only scaffolds"),
        ("--env dr --beside nothing", "Unknown strategy"),
        ("--env dr --set split=test", "Leave out split"),
    ],
)
def test_mistakes_are_named(memgym, words, error):
    assert error in memgym("evolve", *words.split(), status=1)
