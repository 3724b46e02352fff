"""In a real Chromium."""

import asyncio
import json
import os
import re
import signal
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import pytest
from worlds import as_people_save, begin, in_turn, newest, play_task, prompt, say, write_repo

import memgym_envs
from memgym_envs.agents.notes import NoteTaker, Restater
from memgym_envs.agents.web import WebFollower
from memgym_envs.tracks.web.browser import Browser, BrowserError, executable
from memgym_envs.tracks.web.checkout import Checkout
from memgym_envs.tracks.web.commands import BrowserCommand, parse, tidied
from memgym_envs.tracks.web.embedded import EmbeddedApps
from memgym_envs.tracks.web.session import BrowserSession
from memgym_envs.utils.json_files import FormatError
from memgym_envs.wrappers import ManagedMemory

ENV = "MemGym/WebArena-v0"
PAGE = """<!doctype html><body>
<p id="out">Ready</p>
<input aria-label="Name" onkeydown="if (event.key == 'Enter') save({name: this.value})">
<select aria-label="Size" onchange="show('size ' + this.value)"><option>S<option>Large</select>
<button onclick="setTimeout(roll, 300)">Roll</button>
<button onclick="this.remove()">Vanish</button>
<button disabled>Off</button>
<button onclick="show(confirm('Sure?'))">Ask</button>
<button onclick="for (;;);">Hang</button>
<button onclick="document.links[1].focus()">Aim</button>
<button onclick="call()">Call out</button>
<a href="OTHER/page">Away</a> <a href="long.html" target="_blank">Long</a>
<script>
const show = (text) => (out.textContent = text);
const roll = () => show([Date(), Math.random(), crypto.randomUUID()]);
const save = (state) => fetch("/api/state", { method: "PUT", body: JSON.stringify(state) });
const call = () => fetch("OTHER/chat", { method: "POST", body: "{}", mode: "no-cors" })
  .finally(() => show("called"));
save({});
</script>"""
VERIFIER = """import requests
def verify(url):
    name = requests.get(url + "/api/state").json()["name"]
    return name == "Zoë <b>", f"The name is {name}."
"""
STALLING = """import socket, time
def verify(url):
    with socket.create_connection(("127.0.0.1", url.rpartition(":")[2])) as server:
        server.sendall(b"GET /api/state HTTP/1.0\\r\\n\\r\\n")
        time.sleep(60 * (b"MARK" in server.makefile("rb").read()))
    return False, "No."
"""
TASK = {"id": "name", "difficulty": "easy", "instruction": "Enter it.", "verify": "real-tasks/a.py"}


@pytest.fixture(scope="module", autouse=True)
def browser():
    """Keeps it open from one test to the next."""
    held = [Browser.acquire()]
    yield held
    held.pop().release()


@pytest.fixture
def root(tmp_path, server):
    """An app in WebArena-Infinity's layout. Its page links and posts to the mock server."""
    files = {
        "index.html": PAGE.replace("OTHER", server.url),
        "long.html": "".join(f"<p>Paragraph {number}.</p>" for number in range(400)),
        "real-tasks.json": json.dumps([TASK]),
        "real-tasks/a.py": VERIFIER,
        "real-tasks/hint.js": "secret",
        "server.py": "secret",
    }
    write_repo(tmp_path / "apps" / "form", files)
    return tmp_path


@pytest.fixture
def form(root):
    with gym.make(ENV, root=root, budget=50_000) as env:
        env.reset(seed=0)
        yield env


def ref(env, name):
    return re.findall(
        rf'"{name}".*?\[ref=(\w+)\]', env.unwrapped.memory.context.messages[1]["content"]
    )[-1]


def seen(env, *commands):
    return newest(say(env, *commands)[0])


def naming(env, name="Zoë <b>"):
    return f"type {ref(env, 'Name')} {name}", "press Enter", "done"


def test_a_checkouts_verifier_flips(form):
    for commands, ending in [
        (naming(form), "solved"),
        (naming(form, "Zed"), "wrong_answer"),
        (["done"], "verifier_error"),  # a new context holds nothing of the last episode
    ]:
        played = play_task(form, in_turn(*commands), "form/name")
        assert (played["end_reason"], played["score"]) == (ending, ending == "solved")


def test_each_command_acts(form):
    assert "size Large" in seen(form, f"select {ref(form, 'Size')} large")
    assert "A dialog was accepted: Sure?" in seen(form, f"CLICK [{ref(form, 'Ask')}]")
    assert "There is no earlier page" in seen(form, "back")
    first = seen(form, f"click {ref(form, 'Long')}")
    assert ("Paragraph 0." in first, "Paragraph 150." in first) == (True, False)
    assert "Paragraph 150." in seen(form, "scroll down")
    assert "Paragraph 399." in seen(form, "scroll 390")
    assert "Page: /\n" in seen(form, "back")
    assert say(form, "goto /long.html")[4]["page"] == "/long.html"


def test_mistakes_are_observations(form):
    vanish = ref(form, "Vanish")
    say(form, f"click {vanish}")
    for command, complaint in [
        (f"click {vanish}", "is not on the page now"),
        ("click e9999", "is not on the page now"),
        (f"click {ref(form, 'Off')}", "is disabled"),
        (f"type {ref(form, 'Ask')} x", "does not take text"),
        (f"select {ref(form, 'Size')} XL", "There are: S, Large"),
        ("press Frobnicate", "Unknown key"),
        ("goto /missing", "There is no such page"),
        ("click f9e1", "is not on the page now"),
        ("dance", "That is not a command"),
    ]:
        obs, _, terminated, truncated, _ = say(form, command)
        assert complaint in newest(obs)
        assert not (terminated or truncated)


def test_commands_are_read_as_models_write_them():
    for line in ('type e5 "a b"', "Type [5] [a b]", "type [ref=e5] a b"):
        assert parse(line) == BrowserCommand("type", "e5", "a b")


def test_no_request_reaches_another_origin(form, server):
    assert "called" in seen(form, f"click {ref(form, 'Call out')}")
    assert "blocked" in seen(form, f"click {ref(form, 'Away')}")
    assert "blocked" in seen(form, f"goto {server.url}")
    assert server.bodies == []


def test_the_server_gives_out_no_task_or_verifier(form):
    url = form.unwrapped.track._session.server.url
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert url.startswith("http://127.0.0.1:")
    assert b"Roll" in direct.open(url).read()
    for path in ("real-tasks.json", "real-tasks/a.py", "real-tasks/hint.js", "server.py"):
        with pytest.raises(urllib.error.HTTPError, match="404") as refusal:
            direct.open(f"{url}/{path}")
        refusal.value.close()
    assert "no such page" in seen(form, "goto /api/state")


def test_time_and_chance_follow_the_seed_and_a_fork_replays_them(form, root):
    roll = f"click {ref(form, 'Roll')}"
    first = seen(form, roll)
    assert "Mar 20 2026 09:00:01" in first
    with gym.make(ENV, root=root, budget=50_000) as other:
        memgym_envs.restore(other, memgym_envs.snapshot(form))
        assert seen(other, roll) == seen(form, roll)
        other.reset(seed=1)
        assert seen(other, roll) != first


def test_a_fork_of_a_changed_app_is_refused(form, root):
    say(form, "goto /long.html")
    snap = memgym_envs.snapshot(form)
    (root / "apps/form/long.html").write_text("Changed.")
    with pytest.raises(memgym_envs.ReplayDiverged):
        memgym_envs.restore(form, snap)


def test_render_gives_a_screenshot(form):
    before = form.render()
    say(form, "goto /long.html")
    assert before.shape == (720, 1280, 3)
    assert (before != form.render()).any()


def test_episodes_share_a_browser_from_any_thread_or_event_loop(form, root):
    async def stepping(command):
        return say(form, command)[4]["end_reason"]

    def whole_episode(name):
        with gym.make(ENV, root=root) as env:
            env.reset()
            shares = env.unwrapped.track._session.browser is form.unwrapped.track._session.browser
            return shares, say(env, *naming(env, name))[1]

    typing, pressing, ending = naming(form)
    asyncio.run(stepping(typing))
    with ThreadPoolExecutor(3) as pool:
        others = pool.map(whole_episode, ["Zed", "Zoë <b>"])
        pool.submit(say, form, pressing).result()
        assert list(others) == [(True, 0), (True, 1)]
    assert asyncio.run(stepping(ending)) == "solved"


def test_a_page_that_the_agent_hangs_is_scored(form, monkeypatch):
    def hurried(session, command, perform=BrowserSession.perform):
        with monkeypatch.context() as patch:
            patch.setattr(session, "_seconds", 1)
            return perform(session, command)

    with monkeypatch.context() as patch:
        patch.setattr(BrowserSession, "perform", hurried)
        _, reward, terminated, _, info = say(form, f"click {ref(form, 'Hang')}")
    assert (reward, terminated, info["end_reason"]) == (0, True, "page_crashed")
    form.reset()
    assert say(form, *naming(form))[1] == 1


def test_other_tabs_are_closed(form):
    context, opened = form.unwrapped.track._session._tab._context, []
    context.on("page", lambda page: opened.append(page))
    say(form, f"click {ref(form, 'Aim')}", "press Control+Enter")
    for _ in range(50):
        if opened and opened[0].is_closed():
            break
        say(form, "scroll 1")
    assert (len(opened), len(context.pages)) == (1, 1)


def test_an_episode_outlives_its_browser_unless_no_other_starts(form, browser, monkeypatch):
    def kill():
        os.kill(form.unwrapped.track._session.browser.pid, signal.SIGKILL)

    typing, *rest = naming(form)
    say(form, typing)
    kill()
    assert say(form, *rest)[1] == 1
    form.reset()
    kill()
    with monkeypatch.context() as patch:
        patch.setenv("MEMGYM_CHROMIUM", "/no/such/chromium")
        _, reward, terminated, truncated, info = say(form, "press Tab")
    assert (reward, terminated, truncated, info["end_reason"]) == (0, False, True, "browser_error")
    form.reset()
    browser.append(Browser.acquire())
    browser.pop(0).release()


@pytest.mark.parametrize(
    ("stalls_on", "ending"), [("Zed", "verifier_error"), ("{", "browser_error")]
)
def test_a_slow_verifier_is_scored_unless_it_is_slow_untouched(root, stalls_on, ending):
    (root / "apps/form/real-tasks/a.py").write_text(STALLING.replace("MARK", stalls_on))
    with gym.make(ENV, root=root) as env:
        env.unwrapped.track.source._seconds = 2
        env.reset()
        assert say(env, *naming(env, "Zed"))[4]["end_reason"] == ending


def test_a_task_that_passes_untouched_pays_only_for_upstream(root):
    (root / "apps/form/real-tasks/a.py").write_text("def verify(url): return True, 'Fine.'")
    for upstream, ending in ((False, "already_solved"), (True, "solved")):
        with gym.make(ENV, root=root, upstream=upstream) as env:
            env.reset()
            _, reward, *_, info = say(env, *naming(env))
        assert (reward, info["end_reason"]) == (upstream, ending)


@pytest.mark.parametrize("difficulty", ["starter", "classic", "standard"])
def test_no_embedded_task_starts_solved(difficulty):
    source = EmbeddedApps(())
    source.difficulty = difficulty
    for task in map(source.task, source.ids("all")):
        records = json.loads(task.files["data.js"].partition(b"=")[2][:-1])["records"]
        assert any(records[g.path][g.field] != g.value for g in task.solution if g.fact)


def test_a_wrong_browser_setting_names_itself(monkeypatch):
    monkeypatch.setenv("MEMGYM_CHROMIUM", "/no/such/chromium")
    with pytest.raises(BrowserError, match="MEMGYM_CHROMIUM"):
        executable()


@pytest.mark.parametrize("task_id", ["shop/train-0", "keys/train-0"])
def test_the_classic_tasks_need_their_solution(task_id):
    with gym.make(ENV, budget=100_000, difficulty="classic") as env:
        track = env.unwrapped.track
        obs, _ = begin(env, task_id)
        assert not any(fact.visible_in(prompt(obs)) for fact in track.facts())
        assert track.facts()
        assert say(env, "done")[1] == 0
        assert play_task(env, WebFollower(track), task_id)["end_reason"] == "solved"
        assert not track.facts()


def test_a_forgotten_key_is_lost_unless_it_was_noted():
    with ManagedMemory(gym.make(ENV, difficulty="classic"), "window(steps=2)") as env:
        played = play_task(env, WebFollower(env.unwrapped.track), "keys/train-0")
        assert (played["score"], played["failures"]["write_failure"]) == (0, 1)
    with gym.make(ENV, budget=1800, difficulty="classic") as env:
        noting = NoteTaker(WebFollower(env.unwrapped.track))
        assert play_task(env, noting, "keys/train-0")["score"] == 1


@pytest.mark.parametrize("task_id", ["shop/train-0", "keys/train-0"])
def test_what_is_shown_once_outgrows_a_reply_and_fits_the_files(task_id):
    with gym.make(ENV) as env:
        follower = WebFollower(env.unwrapped.track)
        assert play_task(env, Restater(follower, env.unwrapped), task_id)["score"] == 0
        assert play_task(env, NoteTaker(follower), task_id)["end_reason"] == "solved"
        assert not env.unwrapped.facts()


def test_the_browser_holds_no_notes_and_shows_no_batch_again():
    with gym.make(ENV, apps="keys", budget=100_000) as env:
        env.reset(seed=0)
        keys = re.findall(r"key for \w+ is (\w+)", seen(env, f"click {ref(env, 'Issue keys')}"))
        assert len(keys) == 12
        for address in (f"#/{keys[0]}", f"/?{keys[0]}#/vault", f"#/vault/{keys[0]}"):
            assert "no such page" in seen(env, f"goto {address}")
        for address in ("#/deploy", "/#/deploy/1"):
            assert "Locked" in seen(env, f"goto {address}")
        for command in ("back", "back", "goto /"):
            assert keys[0] not in (page := seen(env, command))
        assert "batches left: 7" in page


def test_a_starter_task_is_short_and_takes_loose_commands():
    with gym.make(ENV, apps="shop") as env:
        obs, _ = env.reset(seed=0, options={"difficulty": "starter"})
        start, [fact] = obs["budget"][0], env.unwrapped.facts()
        say(env, "I click the Open message button.", "2. Click Orders")
        snap = memgym_envs.snapshot(env)
        env.reset(options={"difficulty": "classic"})
        memgym_envs.restore(env, snap)
        rest = f"click {fact.about[0]}", f'Type "{fact.value[0]}" in it.', "click save", "All done!"
        obs, reward, *_ = say(env, *rest)
        assert reward == 1
        assert obs["budget"][0] - start < 1500
    assert tidied('click link "Help" [ref=e4]', "") == "click e4"


def test_a_checkout_has_no_difficulty(root):
    with pytest.raises(ValueError, match="not generated"):
        gym.make(ENV, root=root, difficulty="starter")


def test_bench_plays_it_with_the_follower(tmp_path):
    results = memgym_envs.compare(ENV, [], 1, tmp_path, {"apps": "keys"}, noise=False)
    assert (results["rows"][1]["reasoner"], results["rows"][1]["score"]) == ("follower", 1)


def test_task_files_read_the_same_however_they_were_saved(root):
    for file in as_people_save([TASK, TASK | {"id": "again", "difficulty": "Hard"}], root):
        file.replace(root / "apps/form/real-tasks.json")
        checkout = Checkout(root, (), 1)
        assert (len(checkout.ids("all")), checkout.ids("hard")) == (2, ["form/again"])


@pytest.mark.parametrize(
    ("rows", "complaint"),
    [
        ([], "are empty"),
        ([TASK, TASK], "used twice"),
        ([{"id": "a"}], '"instruction"'),
        ([TASK | {"verify": "../other.py"}], "inside"),
        ([TASK | {"verify": "gone.py"}], "is missing"),
    ],
)
def test_a_bad_task_file_names_its_fault(root, rows, complaint):
    (root / "apps/form/real-tasks.json").write_text(json.dumps(rows))
    with pytest.raises(FormatError, match=complaint):
        gym.make(ENV, root=root).reset()
