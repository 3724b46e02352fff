"""What every MemGym environment must do. For a track of your own, after `register`:

@pytest.mark.parametrize("check", CHECKS)
def test_my_track(check):
    check("Mine/Track-v0")
"""

import contextlib
import copy
import functools
import itertools
import os
import pickle
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import cloudpickle
import gymnasium as gym
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector.utils import iterate

from memgym_envs.forks import Env, restore, snapshot
from memgym_envs.harness.episodes import bare
from memgym_envs.harness.factory import embedded_reasoner
from memgym_envs.memory_spaces.protocols import INFRASTRUCTURE_ENDINGS
from memgym_envs.registry import ENTRIES

SEED = 7
STEPS, DIFFICULTY_STEPS = 16, 3
IDLE_STEPS, IDLE_TASKS, OVERSIZED_CHARACTERS = 400, 3, 200_000
_IN_A_CHECK = "MEMGYM_IN_A_CHECK"
_UNICODE = "é 记忆 🙂 \x00 \ud800"

ActionDict = dict[str, Any]


def _require(condition: object, complaint: str) -> None:
    if not condition:  # not `assert`, which -O would remove
        raise AssertionError(complaint)


def _same(ours: Any, theirs: Any, what: str) -> None:
    _require(data_equivalence(ours, theirs, exact=True), f"{what} differ:\n{ours!r}\n{theirs!r}")


def _actions(env_id: str, options: Mapping[str, Any]) -> list[ActionDict]:
    """An episode, or its start: the reasoner's commands, and random operations."""
    actions: list[ActionDict] = []
    with gym.make(env_id, **options) as env:
        obs, _ = env.reset(seed=SEED)
        env.action_space.seed(SEED)
        reasoner = embedded_reasoner(env_id, env) if ENTRIES[env_id].reasoner else None
        for _ in range(STEPS):
            action = env.action_space.sample()
            action["memory"].append({"op": "append", "path": "记忆.md", "text": _UNICODE})
            if reasoner and actions:
                chosen = reasoner(obs)
                action |= {"reply": ""} | (
                    {"task": chosen} if isinstance(chosen, str) else {**chosen}
                )
            obs, _, terminated, truncated, _ = env.step(action)
            actions.append(action)
            if terminated or truncated:
                break
    return actions


def _play(spec: Any, actions: Sequence[ActionDict], **options: Any) -> list[Any]:
    with contextlib.closing(gym.make(spec, **options)) as env:
        return [env.reset(seed=SEED), *map(env.step, actions)]


def passes_check_env(env_id: str, **options: Any) -> None:
    with gym.make(env_id, **options) as env, warnings.catch_warnings():
        warnings.filterwarnings("error", category=UserWarning, module="gymnasium")
        with contextlib.redirect_stdout(None):  # it tries the mode that prints
            check_env(env.unwrapped)


def remakes_from_its_spec(env_id: str, **options: Any) -> None:
    with gym.make(env_id, **options) as env, gym.make(env.spec or env_id) as remade:
        _same(env.reset(seed=SEED), remade.reset(seed=SEED), "The first observations")


def agrees_with_vectors(env_id: str, **options: Any) -> None:
    actions = _actions(env_id, options)[:4]
    expected = _play(env_id, actions, **options)
    for mode in ("sync", "async"):
        envs = gym.make_vec(env_id, 2, vectorization_mode=mode, **options)
        try:
            batches = [envs.reset(seed=[SEED, SEED])[0]]  # type: ignore[arg-type]
            for action in actions:
                batch = {key: (action[key], action[key]) for key in action}
                batches.append(envs.step(batch)[0])
            for observations, alone in zip(batches, expected, strict=True):
                for obs in iterate(envs.observation_space, observations):
                    _same(dict(obs), alone[0], f"The {mode} and single observations")
        finally:
            envs.close()


def repeats_in_another_process(env_id: str, **options: Any) -> None:
    _require(
        _IN_A_CHECK not in os.environ,
        'Importing the track runs the checks. Put them under `if __name__ == "__main__":`.',
    )
    job = functools.partial(_play, gym.spec(env_id), _actions(env_id, options), **options)
    program = (
        "import pickle, sys; out, sys.stdout = sys.stdout.buffer, sys.stderr; "
        "pickle.dump(pickle.load(sys.stdin.buffer)(), out)"
    )
    variables = os.environ | {"PYTHONHASHSEED": "random", "PYTHONPATH": os.pathsep.join(sys.path)}
    variables[_IN_A_CHECK] = "1"
    command, request = [sys.executable, "-c", program], cloudpickle.dumps(job)
    child = subprocess.run(command, input=request, env=variables, capture_output=True, check=False)
    _require(child.returncode == 0, child.stderr.decode(errors="replace"))
    _same(job(), pickle.loads(child.stdout), "The two processes' episodes")


def forks_exactly(env_id: str, **options: Any) -> None:
    actions = _actions(env_id, options)
    with gym.make(env_id, **options) as env, gym.make(env_id, **options) as other:
        obs, info = env.reset(seed=SEED)
        forks, steps = [(snapshot(env), obs, info)], []
        for action in actions:
            steps.append(env.step(action))
            forks.append((snapshot(env), steps[-1][0], steps[-1][4]))
        middle = len(actions) // 2
        for target, at in ((other, middle), (env, middle), (other, 0), (other, len(actions))):
            snap, obs, info = forks[at]
            _same(restore(target, snap), (obs, info), f"The restored and original step {at}")
            _same(list(map(target.step, actions[at:])), steps[at:], f"The steps after step {at}")


def plays_every_difficulty(env_id: str, **options: Any) -> None:
    """Each gives one episode, whether `gym.make`, `reset` or a snapshot chose it."""
    with gym.make(env_id, **options) as env:
        for name in bare(env).track.difficulties:
            options["difficulty"] = name
            with gym.make(env_id, **options) as made:
                episode: list[Any] = [made.reset(seed=SEED)]
                snap, actions = snapshot(made), list[ActionDict]()
                made.action_space.seed(SEED)
                while len(actions) < DIFFICULTY_STEPS and not bare(made).end_reason:
                    actions.append(made.action_space.sample())
                    episode.append(made.step(actions[-1]))
            forked = [restore(env, snap), *map(env.step, actions)]
            _same(forked, episode, f"The forked and original episodes at {name}")
            chosen = [env.reset(seed=SEED, options={"difficulty": name}), *map(env.step, actions)]
            _same(chosen, episode, f"The episodes at {name} by reset and by gym.make")


def _random_steps(env: Env, count: int) -> Iterator[tuple[Any, ...]]:
    env.action_space.seed(SEED)
    yield env.reset(seed=SEED)
    for _ in range(count):
        yield (step := env.step(env.action_space.sample()))
        if step[2] or step[3]:
            _require(step[4]["end_reason"], "An episode ended without an end_reason.")
            yield env.reset()


def survives_random_actions(env_id: str, **options: Any) -> None:
    with gym.make(env_id, **options) as env:
        for obs, *_, info in _random_steps(env, 150):
            _require(obs in env.observation_space, f"Not in the observation space: {obs}")
            _require(obs["budget"][0] <= obs["budget"][1], f"Over budget: {obs['budget']}")
            _require(type(info["task_reward"]) is float, "task_reward must be a float.")


def never_changes_what_it_returned(env_id: str, **options: Any) -> None:
    with gym.make(env_id, **options) as env:
        returned = [(step, copy.deepcopy(step)) for step in _random_steps(env, 40)]
        env.reset()
    for step, original in returned:
        _same(step, original, "A returned value and its copy")


def _idle_policies(quit_commands: Sequence[str]) -> Iterator[tuple[str, int, Iterator[ActionDict]]]:
    """Each with its name and a seed."""
    quitting: list[ActionDict] = [{"task": command} for command in quit_commands]
    for seed in range(SEED, SEED + IDLE_TASKS):
        yield "Quitting at once", seed, itertools.cycle(quitting)
    yield "Sending nothing", SEED, itertools.repeat({})
    yield "Saying nothing of use", SEED, itertools.repeat({"task": "...", "reply": "Hm."})
    words, word = "word " * (OVERSIZED_CHARACTERS // 5), "x" * OVERSIZED_CHARACTERS
    note = {"op": "append", "path": "notes.md", "text": words}
    oversized: list[ActionDict] = [{"task": words, "reply": word, "memory": [note]}, {"task": word}]
    oversized += ({"task": f"{command} {words}"} for command in quit_commands)
    yield "Oversized output", SEED, itertools.chain(oversized, itertools.cycle(quitting))


def pays_nothing_for_no_work(env_id: str, **options: Any) -> None:
    """Nor may such an episode be left out as infrastructure's, which would beat failing."""
    with gym.make(env_id, **options) as env:
        for name, seed, actions in _idle_policies(bare(env).track.quit_commands):
            _, info = env.reset(seed=seed)
            earned = 0.0
            for action in itertools.islice(actions, IDLE_STEPS):
                *_, info = env.step(action)
                earned += info["task_reward"]
                if info["end_reason"]:
                    break
            episode, ending = f"{name} on {info['task_id']}", info["end_reason"]
            _require(earned <= 0, f"{episode} earns {earned:g}.")
            _require(ending not in INFRASTRUCTURE_ENDINGS, f"{episode} is not scored: {ending}.")


def _descendants() -> set[str]:
    parents = {}
    for status in Path("/proc").glob("[0-9]*/stat"):
        try:
            parents[status.parent.name] = status.read_text().rpartition(")")[2].split()[1]
        except OSError:
            continue
    found: set[str] = set()
    generation = {str(os.getpid())}
    while generation := {pid for pid, parent in parents.items() if parent in generation}:
        found |= generation
    return found


def leaves_no_process_behind(env_id: str, **options: Any) -> None:
    """Sees processes through /proc, so only on Linux."""
    earlier, started = _descendants(), set()
    env = gym.make(env_id, **options)
    _require(_descendants() <= earlier, "The constructor started a process.")
    try:
        for _ in _random_steps(env, 3):
            started |= _descendants()
        try:
            env.reset(options={"task_id": "no such task"})
        except ValueError:
            env.close()
        env.reset(seed=SEED)
        started |= _descendants()
    finally:
        env.close()
        env.close()
    left = [pid for pid in started - earlier if Path("/proc", pid).exists()]
    _require(not left, f"These processes outlived close(): {left}")


CHECKS: tuple[Callable[..., None], ...] = (
    passes_check_env,
    remakes_from_its_spec,
    agrees_with_vectors,
    repeats_in_another_process,
    forks_exactly,
    plays_every_difficulty,
    survives_random_actions,
    never_changes_what_it_returned,
    pays_nothing_for_no_work,
    leaves_no_process_behind,
)
"""The checks that every track should pass.

Each is a function that takes a registered id and any arguments of `gym.make`, and raises an
exception if the track fails it.
"""
