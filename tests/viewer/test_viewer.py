import os
import re
import time

import gymnasium as gym
import pytest
from pages import press, texts
from paths import ROOT
from playwright.sync_api import expect
from worlds import make_echo, say

from memgym_envs import rm
from memgym_envs.rm.explanation import Distortion
from memgym_envs.viewer.page import write_report
from memgym_envs.wrappers import MemRMReward, RecordTrajectory, read_trajectories

NASTY = "</script><img src=x onerror=alert(1)><!-- $data ${x} \u2028 😀 <b>bold</b>"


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


def test_a_loss_says_when_it_was_needed_beside_the_summary_and_the_reward(
    tmp_path, show, monkeypatch
):
    # Only memrm would find this, and it takes seconds to load.
    found = rm.Explanation(0.2, (), (Distortion("code is ZX1111Q", (NASTY,), 0.7),))
    monkeypatch.setattr(type(rm.load("lite")), "explain", lambda *_: found)
    with RecordTrajectory(MemRMReward(make_echo()), tmp_path) as env:
        env.reset(seed=0)
        say(env, "a", "look", "b")
        env.step({"memory": [{"op": "condense", "first": 1, "last": 1}]})
        summary = "Your booking code is ZX1111Q, on 2031-04-05, for $418."
        wrong = {"op": "condense", "first": 2, "last": 3, "summary": summary}
        info = env.step({"memory": [wrong]})[4]
        say(env, "c", "answer ZX1111Q")
        code = env.unwrapped.track.code
    page, [event] = show(write_report(tmp_path)), info["condensations"]
    assert page.input_value("#step") == "5"
    assert texts(page, ".events .badge") == [f"P(SAFE) {event['p_safe']:.2f}"]
    assert "left the prompt at step 5, and was out of sight when step 7" in texts(page, ".needs")[0]
    assert texts(page, ".gone mark") == [code]
    assert texts(page, ".summary mark") == ["code is ZX1111Q"]
    assert texts(page, ".source q") == [NASTY]
    [reason] = info["memrm_reasons"]
    assert f"(false −{-reason['reward']:.3f})" in page.inner_text("#status")
    assert reason["text"] in texts(page, ".rewards")[0]
    press(page, "p")
    assert page.input_value("#step") == "4" and not texts(page, "mark")


def test_a_fact_that_comes_back_is_no_loss_and_a_file_is_named(tmp_path, show):
    def episode(name, *ending):
        with RecordTrajectory(make_echo(), tmp_path / name) as env:
            env.reset(seed=0)
            say(env, "look")
            note = {"op": "append", "path": "n.md", "text": env.unwrapped.track.code}
            env.step({"memory": [note]})
            env.step({"memory": [{"op": "condense", "first": 1, "last": 2}]})
            for each in ending:
                env.step({"memory": [{"path": "n.md", "op": each}]})
            say(env, "answer no")
        return show(write_report(tmp_path / name))

    page = episode("back", "view")
    assert "step 3, came back at step 4, and was in sight when step 5" in texts(page, ".needs")[0]
    assert not page.locator("[data-mark='lost, not back']").count()
    assert "It was in the file n.md" in texts(episode("filed"), ".needs")[0]
    assert page.locator("[data-mark='lost, not back']").count()
    page = episode("erased", "delete")
    assert "A file held it until step 4" in texts(page, ".needs")[0]
    for key, step in (("l", "4"), ("k", "3"), ("d", "2"), ("f", "4")):
        press(page, key)
        assert page.input_value("#step") == step
    press(page, "5")
    assert "RecordTrajectory(MemRMReward(env)" in page.inner_text("#view")


def test_side_by_side_keeps_the_step_and_shows_the_fact_and_the_parting(run, show):
    page = show(write_report(run), "e", "End", "ArrowLeft", "4")
    page.select_option("#other", label="full, score 1.00")
    [ours] = read_trajectories(run / "episodes/Test-Echo-v0/none-900")
    assert page.input_value("#step") == str(len(ours.steps) - 1)
    left, right = page.locator("#view .columns > div").all()
    code = ours.at(0).facts[0].evidence[0]
    assert texts(left, "pre mark") == [] and texts(right, "pre mark") == [code]
    first_event = next(step["step"] for step in ours.steps if step["info"]["condensations"])
    assert texts(page, ".parting a") == [f"step {first_event}", f"step {len(ours.steps)}"]
    assert texts(page, ".parting q") == ["answer unknown", f"answer {code}"]


def test_side_by_side_pairs_steps_by_their_task_commands(tmp_path, show):
    note = {"op": "append", "path": "n.md", "text": "x"}
    drop = {"op": "condense", "first": 1, "last": 2}
    for name, pauses, answer in (("noting", [note, drop], "no"), ("plain", [], "yes")):
        with RecordTrajectory(make_echo(), tmp_path / name) as env:
            env.reset(seed=0)
            say(env, "look")
            for each in pauses:
                env.step({"memory": [each]})
            say(env, "a", f"answer {answer}")
    page = show(write_report(tmp_path), "4", "End", "ArrowLeft")
    assert page.input_value("#step") == "4" and texts(page, ".action pre") == ["a", "a"]
    assert not texts(page, ".differs") and "at its step 2" in texts(page, "#view h3")[1]
    assert "step 5, where" in (parting := page.inner_text(".parting")) and "its step 3" in parting
    page.select_option("#episode", index=1)
    press(page, "4", "Home", "l")  # to the other's loss, which was in a step of its own
    assert page.input_value("#step") == "2" and "at step 3" in texts(page, ".needs")[0]
    press(page, "End")
    assert texts(page, ".differs pre") == ["answer yes", "answer no"]


def test_lines_between_two_edits_of_a_file_are_not_marked(tmp_path, show):
    with RecordTrajectory(make_echo(), tmp_path) as env:
        env.reset(seed=0)
        for text in ("top\nat 16\nkept\nwood 1\nend", "top\nat 17\nkept\nwood 2\nend"):
            env.step({"memory": [{"op": "create", "path": "n.md", "file_text": text}]})
    page = show(write_report(tmp_path), "End", "3")
    assert texts(page, "del") == ["at 16\n", "wood 1\n"]
    assert texts(page, "ins") == ["at 17\n", "wood 2\n"]
    assert texts(page, "#view pre") == ["top\nat 16\nat 17\nkept\nwood 1\nwood 2\nend"]


def place(page):
    views = page.locator("#tabs [aria-pressed=true]").all_text_contents()
    return *(page.input_value(each) for each in ("#episode", "#other", "#step")), views


def test_links_reload_and_back_keep_the_place(run, show):
    page = show(file := write_report(run), "e")
    entries = page.evaluate("history.length")
    press(page, *["ArrowRight"] * 3, "n", "4")
    assert page.evaluate("history.length") == entries
    there, address = place(page), page.url
    page.reload()
    assert place(page) == there
    page.click(".parting a >> nth=1")
    page.wait_for_function("() => document.getElementById('step').value === '15'")
    page.go_back()
    page.wait_for_function(f"() => document.getElementById('step').value === '{there[2]}'")
    page.go_back()
    page.wait_for_selector("#run-page")
    assert "This report has 7 of the 27 episodes: the tasks" in page.inner_text("#notes")
    assert place(show(file, at=address[address.index("#") :])) == there
    page = show(file, at="#episode=<b>&step=-1&view=constructor")
    assert "does not have" in page.inner_text("#absent")
    expect(page.locator("#absent")).to_be_in_viewport()


def test_keys_leave_the_picked_episode_alone_and_tab_reaches_every_control(run, show):
    page = show(write_report(run), "e")
    page.focus("#episode")
    page.select_option("#episode", index=3)
    picked, step = page.input_value("#episode"), int(page.input_value("#step"))
    press(page, "ArrowDown")
    page.focus("#episode")
    press(page, "n", "ArrowRight", "Home", "ArrowRight")
    assert (page.input_value("#episode"), page.input_value("#step")) == (picked, "1") and step != 1
    reached = set()
    for _ in range(16):
        press(page, "Tab")
        reached.add(page.evaluate("document.activeElement.id || document.activeElement.value"))
    assert reached >= {"other", "slider", "step", "previous-loss", "next-event", "files", "view"}


# The least contrast of any text with what lies behind it, by WCAG's formula.
CONTRAST = """() => {
  const parts = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const linear = (v) => ((v /= 255) <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4);
  const light = (rgb) => [0.2126, 0.7152, 0.0722].reduce((s, k, n) => s + k * linear(rgb[n]), 0.05);
  const behind = (each) => {
    const own = parts(getComputedStyle(each).backgroundColor);
    return own.length < 4 ? own : behind(each.parentElement);
  };
  const shown = [...document.querySelectorAll("#episode-page *")].filter((e) => e.innerText);
  const pairs = shown.map((e) => [parts(getComputedStyle(e).color), behind(e)].map(light));
  return Math.min(...pairs.map(([a, b]) => Math.max(a / b, b / a)));
}"""


@pytest.mark.parametrize("phone", [False, True])
def test_the_change_the_controls_and_the_frame_stay_on_screen(tmp_path, show, phone):
    with RecordTrajectory(gym.make("MemGym/MiniHack-v0"), tmp_path, pictures=True) as env:
        env.reset(seed=0)
        for number, command in enumerate(["east", "south", "west", "north"]):
            text = "a line\n" * 150 if not number else f"note {number}\n"
            env.step({"memory": [{"op": "append", "path": "n.md", "text": text}], "task": command})
        width = env.unwrapped.track.picture().shape[1]
    page = show(write_report(tmp_path), phone=phone)
    page.wait_for_function(f"() => document.getElementById('picture').naturalWidth === {width}")
    for key, change in (("1", ".new"), ("3", "ins"), ("2", "ins")):
        press(page, key)
        expect(page.locator(f"#view {change}").first).to_be_in_viewport()
        page.evaluate("document.querySelector('#view pre:last-child').scrollIntoView()")
        for each in ("#episode", "#slider", "#next-file", "#tabs", "#picture"):
            expect(page.locator(each)).to_be_in_viewport(ratio=0.99)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert not re.search(r"\[object|undefined|NaN", page.inner_text("body"))
    page.set_viewport_size({"width": 700, "height": 700})
    page.wait_for_function(
        "() => (each => each.viewBox.baseVal.width === each.clientWidth)"
        "(document.querySelector('#timeline > svg'))"
    )


def test_text_has_enough_contrast_in_both_schemes(run, show):
    page = show(write_report(run), "e")
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate(CONTRAST) >= 4.5


def test_the_first_release_s_files_open(tmp_path, show):
    formats = ROOT / "tests/formats"
    page = show(write_report(formats / "replay-v1", tmp_path / "replay.html"), "e")
    assert texts(page, ".gone mark") and "did not store when" in texts(page, ".needs")[0]
    page = show(write_report(formats / "trajectory-v1.jsonl", tmp_path / "one.html"), "3")
    assert "ZX3869Q" in texts(page, "#view pre")[0]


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
