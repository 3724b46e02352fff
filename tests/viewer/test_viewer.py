import json
import os
import time

import gymnasium as gym
import pytest
from worlds import make_echo, say

from memgym_envs import replay
from memgym_envs.viewer.page import write_report
from memgym_envs.wrappers import MemRMReward, RecordTrajectory, read_trajectories

NASTY = "</script><img src=x onerror=alert(1)><!-- $data ${x} \u2028 😀 <b>bold</b>"


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def test_a_run_has_its_four_charts_and_its_tables(run, show):
    page = show(write_report(run))
    titles = " ".join(texts(page, "figure h3"))
    for title in ("Gain over none", "against tokens", "against budget", "write, read and use"):
        assert title in titles
    rows = json.loads((run / "results.json").read_text())["rows"][:4]
    chart = page.locator("figure").first
    places = [float(dot.get_attribute("cx")) for dot in chart.locator("circle").all()]
    span = places[1] - places[0]
    assert [(x - places[0]) / span for x in places] == pytest.approx([r["gain"] for r in rows])
    assert "memory score" in texts(page, "th") and "NaN" not in page.inner_html("#run-page")


def test_every_prompt_and_file_is_exact_and_stays_text(tmp_path, show):
    with RecordTrajectory(make_echo(budget=1200), tmp_path) as env:
        env.reset(seed=0)
        edits = [
            {"op": "create", "path": "<i>😀.md", "file_text": f"{NASTY}\nkeep 😀\n"},
            {"op": "str_replace", "path": "<i>😀.md", "old_str": "bold", "new_str": "😁"},
            {"op": "append", "path": "<i>😀.md", "text": "more"},
            {"op": "condense", "first": 1, "last": 3, "summary": "<u>short</u>"},
            {"op": "delete", "path": "<i>😀.md"},
        ]
        for edit in edits:
            env.step({"memory": [edit], "task": NASTY})
        say(env, "big 3000", "look")
    page = show(write_report(tmp_path), "Home")
    for moment in read_trajectories(tmp_path)[0].moments():
        press(page, "1")
        assert texts(page, "#view pre") == [each["content"] for each in moment.messages]
        press(page, "2", "3")
        page.evaluate("document.querySelectorAll('del').forEach((each) => each.remove())")
        assert list(filter(None, texts(page, "#view pre"))) == list(moment.files.values())
        assert page.locator("#view :is(img, i, u, script)").count() == 0
        press(page, "ArrowRight")


def test_an_event_shows_its_score_and_marks_what_was_needed(tmp_path, show):
    with RecordTrajectory(MemRMReward(make_echo()), tmp_path) as env:
        env.reset(seed=0)
        say(env, "a", "look", "b")
        env.step({"memory": [{"op": "condense", "first": 1, "last": 1}]})
        info = env.step(
            {"memory": [{"op": "condense", "first": 2, "last": 3, "summary": "Looked."}]}
        )[4]
        code = env.unwrapped.track.code
    page = show(write_report(tmp_path))
    assert page.input_value("#step") == "5"
    assert texts(page, "td")[-1] == f"{info['condensations'][0]['p_safe']:.2f}"
    assert texts(page, ".gone mark") == [code] and len(texts(page, ".gone")) == 4
    assert "Looked." in texts(page, ".new pre")[0]
    press(page, "p")
    assert page.input_value("#step") == "4" and not texts(page, "mark")


def test_two_strategies_stand_side_by_side_from_where_they_part(run, show):
    page = show(write_report(run), "e", "Home", "4")
    page.select_option("#other", label="full, score 1.00")
    ours = read_trajectories(run / "episodes/Test-Echo-v0/none-900")[0]
    parting = next(step["step"] for step in ours.steps if step["info"]["condensations"])
    assert page.input_value("#step") == str(parting)
    left, right = page.locator(".columns > div").all()
    assert not left.locator(".new").count() and "booking code is" in right.inner_text()


def test_the_tab_key_reaches_every_control(run, show):
    page, reached = show(write_report(run), "e"), set()
    for _ in range(16):
        press(page, "Tab")
        reached.add(page.evaluate("document.activeElement.id || document.activeElement.value"))
    assert reached >= {"episode", "other", "slider", "step", "next", "loss", "Files", "Prompt"}


def test_frames_are_shown_where_they_were_recorded(tmp_path, show):
    with RecordTrajectory(gym.make("MemGym/MiniHack-v0"), tmp_path, pictures=True) as env:
        env.reset(seed=0)
        say(env, "east", "south", "west", "north")
        width = env.unwrapped.track.picture().shape[1]
    page = show(write_report(tmp_path))
    page.wait_for_function(f"() => document.getElementById('picture').naturalWidth === {width}")


def test_a_replay_of_real_logs_marks_the_values_that_it_lost(logs, tmp_path, show):
    (log := tmp_path / "log.json").write_text(
        json.dumps(json.loads(next(logs.glob("tau*")).read_text())[:8])
    )
    results = replay(log, ["none", "summary"], 2500, tmp_path / "out", sample=1)
    page = show(write_report(tmp_path / "out"))
    assert texts(page, "figure h3") == ["Evidence visible against tokens"]
    press(page, "e")
    lost = {each["text"] for episode in results["episodes"] for each in episode["lost"]}
    assert lost & set(texts(page, ".gone mark"))
    assert texts(show(write_report(log), "End"), "#view pre")


def test_ten_thousand_steps_open_in_proportion(tmp_path, show):
    """benchmarks/soak.py holds the time itself to 2 s."""
    seconds = []
    for steps in (1000, 10_000):
        with RecordTrajectory(make_echo(max_steps=steps), tmp_path / str(steps)) as env:
            env.reset(seed=0)
            say(env, *["roll"] * steps)
        file, began = write_report(tmp_path / str(steps)), time.monotonic()
        page = show(file, "End", "1")
        assert f"[step {steps}]" in texts(page, "#view pre")[-1]
        seconds.append(time.monotonic() - began)
    assert seconds[1] < 30 * seconds[0]


def test_bench_names_the_report_and_view_opens_it(tmp_path, memgym, monkeypatch):
    printed = memgym("bench", "--env", "worlds:Test/Echo-v0", "--episodes", 3, "--workers", 1)
    assert printed.endswith("runs/bench/report.html: memgym view runs/bench\n")
    (opener := tmp_path / "opener").write_text('#!/bin/sh\necho "$1" > opened.txt\n')
    opener.chmod(0o755)
    monkeypatch.setitem(os.environ, "BROWSER", str(opener))
    memgym("view", "runs/bench")
    assert (tmp_path / "opened.txt").read_text().strip() == (
        tmp_path / "runs/bench/report.html"
    ).as_uri()
    assert "nowhere" in memgym("view", "nowhere", status=1)
    assert "no recorded episode" in memgym("view", "runs/bench", "--task", "x", status=1)
    assert ".html" in memgym("view", "runs/bench", "--out", "runs/bench/results.json", status=1)
