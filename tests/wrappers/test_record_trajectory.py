import json
import logging

import pytest
from paths import SAMPLES
from worlds import EchoReader, make_echo, prompt, run, say

from memgym_envs import restore, snapshot
from memgym_envs.utils.json_files import FormatError
from memgym_envs.wrappers import (
    FixedReasoner,
    LogCondensation,
    MemRMReward,
    RecordTrajectory,
    read_trajectories,
)


@pytest.fixture
def recorder(tmp_path):
    with RecordTrajectory(MemRMReward(make_echo(max_steps=5000)), tmp_path) as env:
        env.reset(seed=0)
        yield env


def test_every_prompt_and_file_is_rebuilt_and_the_actions_replay(recorder):
    recorder.action_space.seed(0)
    steps, files = [], []
    for _ in range(200):
        steps.append(recorder.step(recorder.action_space.sample()))
        files.append({path: file.text for path, file in recorder.unwrapped.memory.files.items()})
    [episode] = read_trajectories(recorder.path)
    moments = list(episode.moments())[1:]
    assert [moment.messages for moment in moments] == [step[0]["messages"] for step in steps]
    assert [moment.files for moment in moments] == files
    assert [line["info"] for line in episode.steps] == [step[4] for step in steps]
    assert episode.total_reward == pytest.approx(sum(step[1] for step in steps))
    assert episode.at(50).facts == recorder.unwrapped.facts()

    env = make_echo(max_steps=5000)
    env.reset(seed=episode.header["seed"])
    assert [env.step(line["action"]) for line in episode.steps][-1][0]["messages"] == moments[
        -1
    ].messages


def test_each_message_is_stored_once_and_what_was_cut_is_stored_whole(recorder):
    recorder.step({"task": "marker", "reply": "my own words"})
    say(recorder, "a", "b", "big 9000")
    text = recorder.path.read_text()
    assert text.count("MARKER") == text.count("my own words") == 1
    [episode] = read_trajectories(recorder.path)
    assert episode.steps[-1]["whole"][-1]["content"].count("word") == 9000


def test_a_recording_grows_linearly(tmp_path):
    sizes = []
    env = make_echo(budget=10**7, memory_budget=10**7, max_steps=1000)
    with RecordTrajectory(env, tmp_path) as env:
        env.reset(seed=0)
        for _ in range(400):
            env.step({"memory": [{"op": "append", "path": "a", "text": "a note"}], "task": "big 9"})
            sizes.append(env.path.stat().st_size)
    assert sizes[399] - sizes[299] < 1.05 * (sizes[199] - sizes[99])


def test_a_killed_run_loses_at_most_its_last_line(recorder, tmp_path):
    say(recorder, "one", "two", "three")
    data = recorder.path.read_bytes()  # without closing: each line is on disk when step returns
    for cut, steps in ((0, 3), (1, 3), (2, 2), (40, 2)):
        (tmp_path / "torn.jsonl").write_bytes(data[: len(data) - cut])
        [episode] = read_trajectories(tmp_path / "torn.jsonl")
        assert (len(episode.steps), episode.end_reason) == (steps, None)


def test_recorders_share_a_folder_and_a_fork_starts_its_own_file(recorder, tmp_path):
    with RecordTrajectory(make_echo(), tmp_path) as other:
        recorder.reset(seed=1)
        other.reset(seed=2)
    say(recorder, "before")
    restore(recorder, snapshot(recorder))
    obs = say(recorder, "answer no")[0]
    *_, fork = episodes = read_trajectories(tmp_path)
    assert [episode.header["seed"] for episode in episodes] == [0, 1, 2, None]
    assert (fork.at(2).messages, fork.end_reason) == (obs["messages"], "wrong_answer")


def test_the_reasoners_own_prompt_is_recorded(tmp_path):
    seen = []
    env = FixedReasoner(make_echo(), lambda obs: seen.append(obs["messages"]) or EchoReader()(obs))
    with RecordTrajectory(env, tmp_path) as env:
        env.reset(seed=0)
        env.step([{"op": "recall", "text": "hint"}])
    assert read_trajectories(tmp_path)[0].at(1).messages == seen[0]


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda lines: [lines[0], "{oops", lines[2]], "line 2: not valid JSON"),
        (lambda lines: [lines[0], lines[2]], "line 2: step 2 stands where 1 should"),
        (lambda lines: [], "no recorded episode"),
        (lambda lines: lines[1:], "line 1: expected an object"),
        (lambda lines: [lines[0], "[]"], "line 2: the record is damaged .*valid dictionary"),
        (lambda lines: [lines[0].replace('"version":1', '"version":2')], "Upgrade"),
        (lambda lines: [lines[0], lines[1].replace('"removed":[]', '"removed":[9]')], "do not fit"),
    ],
)
def test_a_damaged_recording_names_the_cause(recorder, tmp_path, damage, complaint):
    say(recorder, "one", "two")
    (tmp_path / "bad.jsonl").write_text(
        "\n".join(damage(recorder.path.read_text().splitlines())) + "\n"
    )
    with pytest.raises(FormatError, match=complaint):
        read_trajectories(tmp_path / "bad.jsonl")


def test_version_1_still_opens():
    [episode] = read_trajectories(SAMPLES / "trajectory-v1.jsonl")
    assert (episode.task_id, episode.end_reason, len(episode.steps)) == ("task-10", "solved", 4)
    assert "booking code is" in prompt(episode.at(1)._asdict())
    assert "booking code is" not in prompt(episode.at(3)._asdict())
    assert episode.at(3).files == {"notes.md": f"code: {episode.at(0).facts[0].evidence[0]}\n"}
    assert episode.steps[0]["action"]["reply"] == "Let me look."


def test_the_condensation_log_says_what_was_lost(tmp_path, caplog):
    env = LogCondensation(make_echo(), tmp_path / "log" / "events.jsonl")
    env.reset(seed=0)
    say(env, "secret")
    run(env, "append", path="a", text="jotted")
    with caplog.at_level(logging.INFO, "memgym_envs"):
        run(env, "mask", first=1, last=1)
        run(env, "delete", path="a")
    masked, deleted = env.condensations
    assert ["SECRET" in message["content"] for message in masked["lost"]] == [True]
    assert ["jotted" in message["content"] for message in deleted["lost"]] == [True]
    assert "step 3: mask by policy" in caplog.text
    stored = (tmp_path / "log" / "events.jsonl").read_text().splitlines()
    assert json.loads(stored[1]) == {"format": "memgym-condensation", "version": 1, **deleted}
    env.reset()
    assert env.condensations == []
