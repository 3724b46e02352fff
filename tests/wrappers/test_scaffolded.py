import codecs
import json
import tomllib

import gymnasium as gym
import pytest
from servers import Scripted
from worlds import make_echo, prompt

import memgym_envs
from memgym_envs import LogPlanAgent, Outcome, Track, behaviour, compare, restore, snapshot
from memgym_envs.agents.player import FilePlayer, Note, Player
from memgym_envs.harness.episodes import play
from memgym_envs.memory_spaces.scaffold import Scaffold, find_scaffold, read_scaffold
from memgym_envs.memory_spaces.scaffolds import shipped_scaffolds
from memgym_envs.utils.json_files import FormatError
from memgym_envs.wrappers import ManagedMemory, RecordTrajectory, Scaffolded, read_trajectories

HEADER = 'format = "memgym-scaffold"\nversion = 1\n'


def scaffold(*files, play=None, **memory):
    return Scaffold.model_validate({"memory": {"files": files, **memory}, "play": play or {}})


def op(name, **arguments):
    return f"```memory\n{json.dumps({'op': name, **arguments})}\n```\n"


def act(command):
    return f"```action\n{command}\n```"


def append(text, path="log.txt"):
    return {"op": "append", "path": path, "text": text}


def files_of(env):
    return {path: file.text for path, file in env.unwrapped.memory.files.items()}


def in_turn(*replies):
    replies = iter(replies)
    return Scripted(lambda _: next(replies))


SHIPPED = sorted(find_scaffold("plain").parent.glob("*.toml"))


@pytest.mark.parametrize("file", SHIPPED, ids=lambda file: file.stem)
def test_a_scaffold_reads_alike_however_it_is_saved(file, tmp_path):
    text, copy = file.read_text(), tmp_path / "copy"
    for data in (
        codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        text.encode("utf-16"),
        json.dumps(tomllib.loads(text)).encode(),
    ):
        copy.write_bytes(data)
        assert read_scaffold(copy) == read_scaffold(file)


@pytest.mark.parametrize("game", ["crafter", "minihack", "nethack"])
def test_tuning_changed_memory_alone(game):
    plain, tuned = (read_scaffold(file) for file in shipped_scaffolds(game).values())
    assert plain.play == tuned.play
    assert plain.memory != tuned.memory


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", '"format": "memgym-scaffold"'),
        (HEADER.replace("1", "2"), "Upgrade"),
        (HEADER + "[memory", "not valid TOML"),
        (HEADER + "x = " + "[" * 5000, "not valid TOML"),
        (HEADER + "[Memory]", "Memory: Extra"),
        (HEADER + '[memory]\noperations = ["burn"]', "'burn' is no operation"),
        (HEADER + '[[memory.files]]\npath = "../x"', "outside"),
        (HEADER + '[[memory.files]]\npath = "x"\nshow = -1', "files.0.show"),
        (HEADER + '[[memory.files]]\npath = "x"\n' * 2, "two files have the path or topic 'x'"),
        (HEADER + '[[memory.files]]\npath="x"\ntopics=["a"]\nwrite="upsert"', "add that to"),
    ],
    ids=range(10),
)
def test_a_faulty_scaffold_is_refused_with_its_cause(text, complaint, tmp_path):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(FormatError, match=complaint):
        Scaffolded(make_echo(), tmp_path / "s.toml")


def test_files_are_made_pruned_and_shown():
    rule = {"path": "log.txt", "initial": "Rules.", "keep": 3, "show": 2}
    env = Scaffolded(make_echo(), scaffold(rule, {"path": "hidden.txt", "initial": "secret"}))
    env.reset(seed=0)
    for number in range(7):
        obs, *_ = env.step({"memory": [append(f"line {number}")], "task": "go"})
        assert files_of(env)["log.txt"].startswith("Rules.\n")
    assert files_of(env)["log.txt"] == "Rules.\nline 4\nline 5\nline 6\n"
    assert "\n# log.txt\nline 5\nline 6\n[" in obs["messages"][-1]["content"]
    assert prompt(obs).count("# log.txt") == 1
    assert "secret" not in prompt(obs)


def test_what_is_shown_gives_way_to_the_budget_and_keeps_its_newest_lines():
    rules = scaffold({"path": "log.txt", "show": "all"}, {"path": "goal.txt", "show": "all"})
    env = Scaffolded(make_echo(budget=800, memory_budget=9000), rules)
    env.reset(seed=0)
    env.step({"memory": [append("reach the exit", "goal.txt")]})
    for number in range(150):
        task = "go" * (number % 3 == 2)
        obs, *_ = env.step({"memory": [append(f"saw thing {number}")], "task": task})
    shown = obs["messages"][-1]["content"]
    assert "saw thing 149" in shown and "reach the exit" in shown
    assert "saw thing 0\n" not in shown
    assert "You said: GO" in prompt(obs)


def test_only_recent_steps_stay_and_reads_cannot_push_the_observation_out():
    rules = scaffold({"path": "big.txt", "initial": "word " * 250}, recent_steps=1)
    env = Scaffolded(make_echo(budget=1000), rules)
    env.reset(seed=0)
    for command in "abc":
        obs, *_ = env.step({"task": command})
    assert [each for each in "ABC" if f"said: {each}" in prompt(obs)] == ["B", "C"]
    for _ in range(6):
        obs, *_ = env.step({"memory": [{"op": "view", "path": "big.txt"}]})
    assert "said: C" in prompt(obs)
    for command in "de":
        obs, *_ = env.step({"task": command})
    assert "said: C" not in prompt(obs)


def test_an_operation_that_the_scaffold_lacks_is_refused():
    env = Scaffolded(make_echo(), scaffold(operations=["search"]))
    env.reset(seed=0)
    obs, *_ = env.step({"memory": [append("x")], "task": "go"})
    assert "The operations are search.\nYou said: GO" in prompt(obs)
    assert files_of(env) == {}


def started(model, rules=None, memory_model=None):
    env = Scaffolded(make_echo(), rules or "plain")
    agent = LogPlanAgent(model, env, memory_model)
    obs, _ = env.reset(seed=0)
    return env, agent, env.step(agent(obs))[0]


def steps(env, agent, obs, count):
    for _ in range(count):
        obs, _, _, _, info = env.step(agent(obs))
    return obs, info


def test_log_then_plan_carries_a_fact_past_the_context():
    model = Scripted("")
    env, agent, obs = started(model)
    code = env.unwrapped.track.code
    model.answer = in_turn(
        act("look"),
        op("append", path="notes.txt", text=f"code {code}"),
        "DONE",
        act("wander"),
        "Nothing new.",
        op("search", query="code") + op("append", path="notes.txt", text="too late"),
        act(f"answer {code}"),
    ).answer
    obs, _ = steps(env, agent, obs, 4)
    assert code not in prompt(obs)
    obs, _ = steps(env, agent, obs, 2)
    assert f"notes.txt:1: code {code}" in prompt(obs)
    assert files_of(env) == {"notes.txt": f"code {code}\n"}
    assert steps(env, agent, obs, 1)[1]["end_reason"] == "solved"
    cues = [asked.splitlines()[-2].strip("[]").partition("/")[0] for asked in model.asked]
    assert cues == ["PLAN 1", "LOG 1", "LOG 2", "PLAN 1", "LOG 1", "PLAN 1", "PLAN 2"]


def test_only_the_task_model_ever_acts():
    keeper = in_turn(
        op("search", query="a") + act("stolen"),
        op("append", path="notes.txt", text="kept") + act("stolen"),
        op("tail", path="notes.txt", lines=1),
        act("stolen"),
    )
    actor = in_turn(op("view", path="notes.txt"), act("first"), act("second"))
    env, agent, obs = started(actor, scaffold({"path": "notes.txt"}), keeper)
    obs, _ = steps(env, agent, obs, 6)
    assert env.unwrapped.task_steps == 2
    assert "said: FIRST" in prompt(obs) and "said: SECOND" in prompt(obs)
    assert "stolen" not in prompt(obs).lower()
    assert files_of(env) == {"notes.txt": "kept\n"}


def test_a_model_that_never_acts_gets_the_fallback_or_is_stopped():
    env, agent, obs = started(Scripted("Hmm."), scaffold(play={"fallback": "wait"}))
    assert "said: WAIT" in prompt(steps(env, agent, obs, 1)[0])
    searching = Scripted(op("search", query="x"))
    env, agent, obs = started(searching, scaffold(turns=3, play={"fallback": "wait"}))
    steps(env, agent, obs, 3 + 6)
    assert env.unwrapped.task_steps == 2
    env, agent, obs = started(Scripted("Hmm."), scaffold(turns=2))
    assert steps(env, agent, obs, 6)[1]["end_reason"] == "memory_step_limit"


def test_a_fork_in_the_middle_of_a_phase_goes_on_alike():
    model = Scripted(lambda asked: act("go") if "[PLAN" in asked else op("search", query="x"))
    env, agent, obs = started(model, scaffold({"path": "a"}, turns=2, recent_steps=1))
    obs, _ = steps(env, agent, obs, 5)
    snap, expected = snapshot(env), steps(env, agent, obs, 6)[0]
    assert prompt(steps(env, agent, restore(env, snap)[0], 6)[0]) == prompt(expected)


class Doors(Track):
    """Shows one door's code at each step, and then asks for the first door's."""

    task_ids = ("a", "b")

    def start(self, task_id, seed):
        self.walked, self.seed = 0, seed % 900
        return "Walk."

    def act(self, command):
        self.walked += 1
        if self.walked > 40:
            return Outcome("Click.", float(command == str(self.seed + 1)), "done")
        return Outcome(f"Door {self.walked} has code {self.seed + self.walked}.")


class Walker(Player):
    def notice(self, sight, known):
        words = sight.text.rstrip(".").split()
        yield Note("goal", "now", "walk on")
        if words[0] == "Door":
            yield Note("door", words[1], words[-1])

    def choose(self, sight, known):
        return known["door"].get("1", "lost") if "40" in known["door"] else "walk"

    def queries(self, sight, known):
        return ["door 1:", "door 99:"] if "39" in known["door"] else []


@pytest.fixture
def doors():
    memgym_envs.register("Test/Doors-v0", Doors, reasoner=Walker, budget=1200)
    return "Test/Doors-v0"


@pytest.mark.parametrize(
    ("rule", "operations", "score"),
    [
        ({}, ["append", "search"], 1),
        ({}, ["append"], 0),
        ({"keep": 10}, ["append", "search"], 0),
        ({"topics": ["goal"]}, ["append", "search"], 0),
        ({"write": "upsert", "show": "all"}, ["upsert"], 1),
        ({"write": "upsert", "show": 5}, ["upsert"], 0),
    ],
)
def test_a_player_knows_just_what_the_scaffold_keeps_in_reach(doors, rule, operations, score):
    rules = scaffold({"path": "f", "topics": ["*"]} | rule, operations=operations)
    env = Scaffolded(gym.make(doors), rules)
    assert play(env, FilePlayer(Walker(), env), *env.reset(seed=0))["score"] == score


def test_a_players_cache_changes_nothing(doors):
    env, player = ManagedMemory(gym.make(doors, budget=500), "none"), Walker()
    obs, info = env.reset(seed=0)
    while not info["end_reason"]:
        fresh = Walker()
        command = player(obs)
        assert command == fresh(obs)
        assert player._known == fresh._known
        obs, _, _, _, info = env.step(command)


def test_bench_plays_scaffolds_and_its_metrics_match_the_recordings(doors, tmp_path):
    mine = tmp_path / "Mine.toml"
    mine.write_text(
        find_scaffold("plain").read_text().replace("recent_steps = 0", "skip_known=true")
    )
    results = compare(doors, ["files", f"files({mine})"], 2, tmp_path, record=True, noise=False)
    none, full, plain, skipping = results["rows"]
    assert [row["score"] for row in results["rows"]] == [0, 1, 1, 1]
    assert plain["figures"]["redundant_writes"] == pytest.approx(40 / 81)
    assert skipping["figures"]["redundant_writes"] < 0.15
    assert plain["figures"]["empty_searches"] == 0.5
    assert none["figures"]["writes_per_search"] is None
    assert none["figures"]["tokens_per_step"] < full["figures"]["tokens_per_step"]
    assert "| redundant writes | 0.49 | 0.09 | - | - |" in (tmp_path / "results.md").read_text()
    for episode in results["episodes"]:
        assert behaviour(tmp_path / "episodes" / episode["recording"]) == episode["figures"]


def test_any_embedded_reasoner_can_keep_files(tmp_path):
    notes = '[[memory.files]]\npath = "notes.txt"\nholds = "All."\ntopics = ["*"]\nshow = "all"\n'
    rules = "[memory]\nrecent_steps = 0\nskip_known = true\n"
    (file := tmp_path / "shown.toml").write_text(HEADER + rules + notes)
    # In the plain scaffold, later notes push the code out of the lines that are read back.
    names = {"plain": "files", "one phase": f"files({file})", "two": f"logplan({file})"}
    run = compare("Test/Echo-v0", names, 3, tmp_path / "run", {"budget": 1200}, noise=False)
    assert [row["score"] for row in run["rows"]] == [0, 1, 0, 1, 1]
    with pytest.raises(ValueError, match="No tuned scaffold"):
        compare("Test/Echo-v0", ["files(tuned)"], 1, tmp_path)


def test_bench_gives_memory_to_the_writer(tmp_path):
    actor, keeper = Scripted(act("answer x")), Scripted("DONE")
    keeper.name = "keeper"
    results = compare("Test/Echo-v0", ["files"], 1, tmp_path, model=actor, writer=keeper)
    assert results["rows"][2]["reasoner"] == "scripted with memory by keeper"
    assert len(keeper.asked) == 1


def test_stuck_and_oscillating_steps_on_any_track(tmp_path):
    with RecordTrajectory(make_echo(), tmp_path) as env:
        env.reset(seed=0)
        for number, command in enumerate("aababc"):
            env.step({"memory": [append("x")] * (number % 2), "task": command})
    figures = behaviour(read_trajectories(tmp_path)[0])
    assert (figures["stuck"], figures["oscillating"]) == (1 / 6, 2 / 6)
    assert figures["redundant_writes"] == 2 / 3


def test_behaviour_of_a_real_log(logs):
    [episode] = memgym_envs.read_episodes(logs / "swe-agent-pydicom-1458.traj")
    figures = behaviour(episode)
    assert 0 < figures["stuck"] < 0.5  # it sends one faulty edit again
    assert figures["tokens_per_step"] > 1000


def test_an_edited_first_line_outlasts_pruning_and_a_new_episode():
    rule = {"path": "list.txt", "initial": "wood: no\ntable: no", "write": "upsert", "keep": 2}
    env = Scaffolded(make_echo(keep_files=True), scaffold(rule, operations=["upsert"]))
    env.reset(seed=0)
    env.step({"task": "go"})
    for key in ["wood", *"abcde"]:
        upsert = {"op": "upsert", "path": "list.txt", "key": key, "text": "yes"}
        env.step({"memory": [upsert], "task": "go"})
    env.reset(seed=1)
    env.step({"task": "go"})
    assert files_of(env)["list.txt"] == "wood: yes\ntable: no\nd: yes\ne: yes\n"


def test_writes_to_full_files_are_counted(tmp_path):
    with RecordTrajectory(make_echo(memory_budget=100), tmp_path) as env:
        env.reset(seed=0)
        env.step({"memory": [append("short"), append("long " * 200)], "task": "go"})
    assert memgym_envs.behaviour(read_trajectories(tmp_path)[0])["refused_writes"] == 0.5
