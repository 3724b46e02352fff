"""NetHack and MiniHack, on the real engine."""

import re
import shutil
import subprocess
import sys
from collections import defaultdict

import gymnasium as gym
import pytest
from paths import SUPPORT
from worlds import begin, in_turn, newest, play_task, say

import memgym_envs
from memgym_envs.agents.nethack.player import MiniHackPlayer, NetHackPlayer
from memgym_envs.agents.nethack.screen import place_at, read
from memgym_envs.agents.player import GameView
from memgym_envs.tracks.nethack.actions import MOVES
from memgym_envs.tracks.nethack.boxoban import read_levels
from memgym_envs.tracks.nethack.engine import load
from memgym_envs.tracks.nethack.minihack import PRESETS
from memgym_envs.tracks.nethack.progression import milestone

NETHACK, MINIHACK = "MemGym/NetHack-v0", "MemGym/MiniHack-v0"
LEVEL = "; 0\n#######\n#@ $ .#\n# $  .#\n#     #\n#######\n"


@pytest.fixture
def env():
    with gym.make(NETHACK, character="val-dwa-law-fem") as env:
        begin(env, "game-1000")
        yield env


def seen(env, *commands):
    return newest(say(env, *commands)[0])


def test_2000_steps_of_each_game_repeat_on_another_date_with_rendering():
    if not shutil.which("faketime"):
        pytest.skip("faketime is not installed")
    program = [sys.executable, SUPPORT / "long_games.py"]
    full_moon_on_a_friday_13th = ["faketime", "2049-08-13 00:30"]
    runs = [
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        for command in (program, [*full_moon_on_a_friday_13th, *program, "render"])
    ]
    (today, *first), (then, *second) = (run.communicate()[0].split() for run in runs)
    assert then == "2049-08-13" != today
    assert first == second
    assert len(set(first)) == 3


def test_a_task_fixes_the_game_whatever_came_before(env):
    first, info = begin(env, "game-1001")
    other = begin(env, "game-1002")[0]
    again = env.reset(seed=9, options={"task_id": "game-1001"})[0]
    assert first["messages"] == again["messages"] != other["messages"]
    assert info["game_seed"] == 1001


def test_the_text_agrees_with_the_engine_all_through_a_game(env):
    nethack, buffers = load("nle.nethack"), env.unwrapped.track.game.buffers
    player, obs, total, met = NetHackPlayer(), begin(env, "game-1001")[0], 0, 0
    for _ in range(250):
        obs, reward, *_, info = say(env, player(obs))
        screen, status, total = read(newest(obs)), buffers["blstats"], total + reward
        x, y = status[nethack.NLE_BL_X], status[nethack.NLE_BL_Y]
        assert screen.here == place_at(x, y)
        assert (screen.hp, screen.depth, screen.turn) == tuple(
            status[[nethack.NLE_BL_HP, nethack.NLE_BL_DEPTH, nethack.NLE_BL_TIME]]
        )
        assert "".join(screen.items).encode() == buffers["inv_letters"].tobytes().rstrip(b"\0")
        for way, (east, south) in MOVES.items():
            if nethack.glyph_is_monster(glyph := buffers["glyphs"][y + south, x + east]):
                name = nethack.permonst(nethack.glyph_to_mon(glyph)).mname
                assert re.search(rf"\b{way}: [^;\n]*{name}", newest(obs))
                assert name in screen.monsters[place_at(x + east, y + south)]
                met += 1
        assert "--More--" not in newest(obs)
    assert met > 20
    assert total == pytest.approx(info["progression"])
    assert total >= milestone(screen.depth, 1) > 0


def test_progression_is_balrogs():
    reached = [milestone(*at) for at in ((1, 1), (2, 1), (10, 1), (2, 2), (1, 5), (-1, 1))]
    assert reached == [0, 0.01539, 0.12559, 0.01848, 0.02911, 0]


def test_menus_questions_and_lines_are_shown_and_answered(env):
    assert re.search(r"Menu .*\nWeapons\na - ", seen(env, "Inventory"))
    assert "Menu" not in seen(env, "ESC")
    assert "Question: What do you want to drop?" in seen(env, "drop")
    assert "You drop a" in seen(env, "b")
    assert "answer with a line of text" in seen(env, "engrave", "minus")
    assert 'in the dust.\nYou read: "Hi th' in seen(env, "Hi there", "look")  # across a --More--
    before = read(seen(env, "esc")).turn
    assert read(seen(env, "5", "search")).turn > before + 2


@pytest.mark.parametrize("command", ["fly", "S", "!", "#quit", "v", "é"])
def test_an_invalid_action_gets_a_notice_and_does_nothing(env, command):
    obs, *_, info = say(env, command)
    assert "not a valid action" in newest(obs)
    assert (info["invalid_action"], info["stuck"], info["end_reason"]) == (True, True, None)


def test_endings(env):
    assert play_task(env, lambda _: "esc", "game-1000")["end_reason"] == "no_progress"
    assert play_task(env, in_turn("up", "y"), "game-1000")["end_reason"] == "escaped"
    assert play_task(env, lambda _: "search", "game-1000")["end_reason"] == "died"


def test_a_picture_follows_the_game(env):
    before = env.render()
    say(env, "north", "west", "south")
    assert before.shape == (336, 1264, 3)
    assert (before != env.render()).any()


@pytest.mark.parametrize("name", [*PRESETS["default"], "Room-5x5"])
def test_the_player_solves_each_kind_of_task_and_idling_none(name):
    with gym.make(MINIHACK, tasks=f"minihack-{name.lower()}-v0") as env:
        tasks = env.unwrapped.task_ids[:8]
        assert any(play_task(env, MiniHackPlayer(), task)["score"] == 1 for task in tasks)
        assert play_task(env, lambda _: "search", tasks[0])["score"] == 0


@pytest.mark.parametrize("task", ["MazeWalk-9x9/69", "MazeWalk-15x15/30"])
def test_no_level_starts_on_the_stairs_but_upstreams(task):
    for upstream in (False, True):
        with gym.make(MINIHACK, split="test", upstream=upstream) as env:
            assert play_task(env, lambda _: "search", task)["score"] == upstream


@pytest.mark.parametrize("command", ["Hm.", "north " * 50_000], ids=len)
def test_an_invalid_action_walks_north_only_for_upstream(command):
    for upstream in (False, True):
        with gym.make(MINIHACK, tasks="Room-5x5", upstream=upstream) as env:
            env.reset(seed=0)
            assert say(env, "south", command)[4]["move"] == [0, -upstream]


def test_a_skill_task_is_solved_through_its_question():
    with gym.make(MINIHACK, tasks="Eat-Fixed") as env:
        obs, _ = env.reset(seed=0)
        assert "Eat the apple." in newest(obs)
        assert "an apple: 2 west 2 north" in newest(obs)
        _, reward, terminated, _, info = say(env, "northwest", "northwest", "eat", "y")
    assert (reward, terminated, info["progression"]) == (1, True, 1)


def test_boxoban_says_where_to_get_levels_and_plays_them(tmp_path):
    with pytest.raises(ValueError, match="google-deepmind/boxoban-levels"):
        gym.make(MINIHACK, tasks="paper")
    (tmp_path / "000.TXT").write_bytes(("\ufeff" + LEVEL + "\n").replace("\n", "\r\n").encode())
    with gym.make(MINIHACK, tasks="paper", levels=tmp_path) as env:
        assert len({task.partition("/")[0] for task in env.unwrapped.task_ids}) == 8
        assert play_task(env, MiniHackPlayer(), "Boxoban-Hard/1000")["end_reason"] == "solved"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [("", "no levels"), (LEVEL + "hello", "line 7"), (LEVEL.replace("@", " "), "level 1")],
)
def test_a_bad_level_file_names_its_fault(tmp_path, text, complaint):
    (file := tmp_path / "levels.txt").write_text(text)
    with pytest.raises(ValueError, match=complaint):
        read_levels(file)


def test_bad_arguments_name_the_fix():
    with pytest.raises(ValueError, match="such as MazeWalk-9x9"):
        gym.make(MINIHACK, tasks="MazeWalk-9x8")
    with pytest.raises(ValueError, match="val-dwa-law-fem"):
        gym.make(NETHACK, character="ninja")


@pytest.mark.parametrize("env_id", [MINIHACK, NETHACK])
def test_bench_plays_both_scaffolds(env_id, tmp_path):
    strategies, options = ["files(plain)", "files"], {"max_steps": 200}
    results = memgym_envs.compare(env_id, strategies, 2, tmp_path, options, noise=False)
    _, full, plain, tuned = results["rows"]
    assert tuned["score"] == full["score"] > 0
    assert plain["figures"]["empty_searches"] > 0
    assert "oscillating" in (tmp_path / "results.md").read_text()


@pytest.mark.parametrize("game", ["MiniHack", "NetHack", "Crafter"])
def test_only_the_first_action_of_a_reply_runs(game):
    move = "Move East" if game == "Crafter" else "east"
    with gym.make(f"MemGym/{game}-v0") as env:
        env.reset(seed=0)
        alone = newest(env.step({"task": move})[0]).rpartition("\n[")[0]
        env.reset(seed=0)
        among = newest(env.step({"calls": [{"task": move}] * 3})[0])
    assert among.startswith(alone)
    assert among.count("send one command at a time") == 2


def test_the_starter_room_has_a_time_limit_and_named_tasks_override_it():
    with gym.make(MINIHACK) as env:
        _, info = env.reset(seed=0, options={"difficulty": "starter"})
        assert say(env, *["Hm."] * 6)[4]["end_reason"] == "out_of_time"
        player = MiniHackPlayer()
        assert play_task(env, lambda obs: f"Go {player(obs)}.", info["task_id"])["score"] == 1
    with gym.make(MINIHACK, difficulty="starter", tasks="Corridor-R3") as env:
        assert env.reset(seed=0)[1]["task_id"].startswith("Corridor-R3/")
        assert not say(env, *["Hm."] * 6)[4]["end_reason"]


def test_stairs_that_were_a_mimic_are_given_up(env):
    player, known, sight = NetHackPlayer(), defaultdict(dict), GameView(1, "esc", seen(env, "esc"))
    screen = read(sight.text)
    known["goal"][screen.key(screen.here)] = "seen"
    assert player.choose(sight, known) == "down"
    for topic, key, text in list(player.notice(GameView(2, "down", seen(env, "down")), known)):
        known[topic][key] = text
    assert player.choose(sight, known) != "down"
