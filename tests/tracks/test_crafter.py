import itertools
import random
from collections import defaultdict

import crafter
import gymnasium as gym
import numpy as np
import pytest
from worlds import begin, newest, play_task, say

import memgym_envs
from memgym_envs.agents.crafter.chart import Chart
from memgym_envs.agents.crafter.player import CrafterPlayer
from memgym_envs.agents.player import GameView
from memgym_envs.tracks.crafter import words
from memgym_envs.tracks.crafter.engine import new_game

ENV, WORLD = "MemGym/Crafter-v0", "world-1009"


@pytest.fixture
def env():
    with gym.make(ENV) as env:
        begin(env, WORLD)
        yield env


def test_the_actions_are_the_engines():
    assert len(words.ACTIONS) == len(crafter.constants.actions)
    turned = {"west": "left", "east": "right", "north": "up", "south": "down"}
    named = ["_".join(turned.get(w, w) for w in name.lower().split()) for name in words.ACTIONS]
    assert named == crafter.constants.actions


class OrderedStock(crafter.Env):
    """Stock Crafter, but for the one choice that it leaves to memory addresses."""

    def _balance_chunk(self, chunk, members):
        super()._balance_chunk(chunk, sorted(members, key=lambda each: each.pos.tolist()))


def test_it_goes_through_stock_crafters_states_by_day_and_night():
    ours, stock, choices = new_game(5), OrderedStock(seed=5), random.Random(0)
    stock.reset()

    def state(game):
        game._player.health = 9  # so that it sees the night
        beings = [(type(each), each.pos.tolist()) for each in game._world.objects]
        return beings, game._player.inventory, game._world._mat_map.tobytes()

    for _ in range(330):
        ours.play(action := choices.randrange(17))
        stock.step(action)
        assert state(ours) == state(stock)


@pytest.mark.parametrize(("move", "offset"), words.MOVES.items())
def test_the_text_names_what_lies_that_way(env, move, offset):
    game, way = env.unwrapped.track.game, move.split()[1].lower()
    x, y = game.position
    game._world[x + offset[0], y + offset[1]] = "diamond"
    game._world[x + 3 * offset[0], y + 3 * offset[1]] = "furnace"
    obs, *_, info = say(env, move)
    assert f"diamond 1 {way}" in newest(obs)
    assert f"furnace 3 {way}" in newest(obs)
    assert "Ahead: diamond" in newest(obs)
    assert info["move"] == [0, 0]


def test_the_text_agrees_with_the_engines_own_map_all_through_a_game(env):
    game, player, obs = env.unwrapped.track.game, CrafterPlayer(), say(env, "Noop")[0]
    view, kinds = game._sem_view, set()
    names = {number: name or "edge" for name, number in view._mat_ids.items()}
    names |= {number: kind.__name__.lower() for kind, number in view._obj_ids.items()}
    game._world.move(game._player, (2, 32))
    for _ in range(150):
        obs, *_, info = say(env, player(obs))
        scene, padded, (x, y) = words.read(newest(obs)), np.pad(view(), 4), game.position
        around = {at: names[padded[x + 4 + at[0], y + 4 + at[1]]] for at in words.VIEW}
        assert scene.nearest.keys() == set(around.values())
        assert all(around[at] == kind for kind, at in scene.nearest.items())
        assert scene.ahead == around[tuple(game._player.facing)]
        has = {name: n for name, n in game._player.inventory.items() if n or name in words.VITALS}
        assert {**scene.vitals, **scene.items} == has
        kinds |= scene.nearest.keys()
        if info["end_reason"]:
            break
    assert {"edge", "grass"} < kinds


def test_names_take_any_case_and_an_invalid_one_gets_a_notice(env):
    assert say(env, " move  WEST.")[4]["move"] == [-1, 0]
    obs, *_, info = say(env, "Fly")
    assert words.INVALID in newest(obs)
    assert (info["invalid_action"], info["stuck"]) == (True, True)


def test_rewards_add_up_to_progression_and_idling_is_death(env):
    played = play_task(gym.make(ENV, max_steps=60), CrafterPlayer(), WORLD)
    assert played["score"] == pytest.approx(played["figures"]["achievements"] / 22)
    assert played["score"] > 0.2
    assert play_task(env, lambda _: "Noop", WORLD)["end_reason"] == "died"
    assert "You are dead." in env.unwrapped.memory.context.messages[-1]["content"]


@pytest.mark.parametrize("commands", [["Sleep"], ["Do"], ["Sleep", "Do"], ["Move West", "Sleep"]])
def test_achievements_gained_by_waiting_are_reported_and_pay_nothing(env, commands):
    turns = itertools.cycle(commands)
    played = play_task(env, lambda _: next(turns), WORLD)
    assert played["score"] == 0 < played["figures"]["progression"]


def test_files_reset_unless_they_are_kept():
    for keep in (False, True):
        with gym.make(ENV, keep_files=keep) as env:
            begin(env, WORLD)
            env.step({"memory": [{"op": "append", "path": "lessons.md", "text": "Lava kills."}]})
            assert len(begin(env, WORLD)[0]["memory"]["files"]) == keep


def test_a_fork_goes_on_alike_through_the_night_whatever_is_rendered(env):
    env.unwrapped.track.game._step = 190
    other = gym.make(ENV)
    memgym_envs.restore(other, memgym_envs.snapshot(env))
    for move in [*words.MOVES] * 5:
        assert env.render().shape == (288, 288, 3)
        assert newest(say(env, move)[0]) == newest(say(other, move)[0])
    assert (env.render() == other.render()).all()


def test_the_player_knows_where_it_is_at_the_worlds_edge():
    track, player, known = gym.make(ENV).unwrapped.track, CrafterPlayer(), defaultdict(dict)
    text, command = track.start("world-1000", 0), ""
    for step in range(200):
        for topic, key, note in list(player.notice(sight := GameView(step, command, text), known)):
            known[topic][key] = note
        assert Chart(sight, known).at == complex(*track.game.position) - (32 + 32j)
        text = track.act(command := player.choose(sight, known)).text
    assert known["edge"]


def test_the_default_files_hold_all_that_an_unlimited_context_does(tmp_path):
    options = {"max_steps": 120, "budget": 2000}
    results = memgym_envs.compare(ENV, ["files(plain)", "files"], 1, tmp_path, options, noise=False)
    _, full, plain, tuned = results["rows"]
    assert tuned["score"] == full["score"] > 0.3
    assert tuned["tokens"] < full["tokens"] / 3
    assert plain["figures"]["redundant_writes"] > tuned["figures"]["redundant_writes"] == 0


def test_a_starter_episode_is_short_and_takes_sentences():
    with gym.make(ENV) as env:
        obs, info = env.reset(options={"task_id": WORLD, "difficulty": "starter"})
        player, earned = CrafterPlayer(), 0
        while not info["end_reason"]:
            obs, reward, *_, info = env.step({"task": player(obs)})
            earned += reward
        assert (info["end_reason"], info["step"]) == ("out_of_time", 20)
        assert earned > 0
        begin(env, WORLD)
        assert not say(env, "I go west.")[4]["invalid_action"]
    said = ["What I do is go west.", "place_table", "Do!", "I wonder."]
    assert list(map(words.action_in, said)) == ["Move West", "Place Table", "Do", None]
