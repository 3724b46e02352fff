"""Tau2: gold replay, the do-nothing baseline, the strategies on a chain of calls, and speed."""

import os
import statistics
import sys
import time
from pathlib import Path

import gymnasium as gym
from parts.report import SCORES_ONLY, arguments, counter, finish
from rich.console import Console
from rich.progress import track

import memgym_envs
from memgym_envs.agents.tau2 import Tau2Follower
from memgym_envs.memory_spaces.strategies import STRATEGIES
from memgym_envs.tracks.tau2.evidence import gold_commands
from memgym_envs.tracks.tau2.track import CALLS

ENV = "MemGym/Tau2-v0"
DOMAINS = ("airline", "retail", "telecom")
UNBOUND = {"split": "all", "budget": 1_000_000, "chain": 1}


def task_sets():
    sets = {domain: {"domain": domain} for domain in DOMAINS}
    sets["telecom_solo"] = {"domain": "telecom", "solo": True}
    if data := os.environ.get("MEMGYM_TEST_DATA"):
        for domain in ("airline", "retail"):
            sets[f"{domain}_file"] = {"tasks": Path(data, "tau2", f"{domain}-tasks.json")}
    return sets


def play(env, task_id, reasoner):
    """Returns the last info."""
    obs, info = env.reset(seed=0, options={"task_id": task_id})
    while not info["end_reason"]:
        obs, _, _, _, info = env.step({"task": reasoner(obs)})
    return info


def play_gold(env, task_id):
    world = env.unwrapped.track
    commands = iter(gold_commands(world.tasks.tasks[task_id], world.solo))
    return play(env, task_id, lambda _: next(commands))


def baselines(name, options, limit):
    """Tasks that need a judge are counted apart: for them, only the other parts are checked.

    They are played on tau2's own lists, since the default ones leave some out.
    """
    with gym.make(ENV, **UNBOUND, **options) as env:
        kept, unactable = env.unwrapped.task_ids, env.unwrapped.track.unactable
    with gym.make(ENV, **UNBOUND, **options, upstream=True) as env:
        follower = Tau2Follower(env.unwrapped.track)
        gold, followed, idle = [], [], []
        for task_id in track(env.unwrapped.task_ids[:limit], name, console=Console(stderr=True)):
            gold.append(play_gold(env, task_id))
            followed.append(play(env, task_id, follower))
            idle.append(play(env, task_id, lambda _: "done"))
    return {
        "revision": gold[0]["task_revision"],
        "tasks": len(gold),
        "kept_by_default": len(kept),
        "need_a_model_as_user": len(unactable),
        "need_a_judge": sum("no judge" in info["unchecked"] for info in gold),
        "gold_fails": [info["task_id"] for info in gold if info["task_reward"] < 1],
        "follower_passes": sum(info["task_reward"] == 1 for info in followed),
        "nothing_passes": len(free := [info["task_id"] for info in idle if info["task_reward"]]),
        "nothing_passes_ids": " ".join(free),
    }


def upstream_wrapper():
    """The class of tau2's own gym wrapper, with a user who answers at once, as ours does."""
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or the import asks the network
    os.environ["LOGURU_LEVEL"] = "ERROR"
    sys.path.remove(str(Path(__file__).resolve().parent))  # this file is called tau2 too
    from tau2.data_model.message import AssistantMessage
    from tau2.gym.gym_agent import AgentGymEnv
    from tau2.user import user_simulator

    user_simulator.generate = lambda **_: AssistantMessage(role="assistant", content="Hello.")
    return AgentGymEnv


def timed(clock, work, *given, **named):
    start = clock()
    work(*given, **named)
    return clock() - start


def resets(domain, wrapper, rounds):
    """CPU time, which leaves out upstream's polling. Its episodes are ended, or it would wait."""
    ours, theirs = [], []
    with gym.make(ENV, domain=domain, chain=1) as env:
        for task_id in env.unwrapped.task_ids[: rounds + 1]:
            peer = wrapper(domain, task_id)
            theirs.append(timed(time.process_time, peer.reset))
            if not peer.step("done()")[2]:
                sys.exit("Upstream's episode did not end, so its resets cannot be timed.")
            ours.append(timed(time.process_time, env.reset, options={"task_id": task_id}))
    ours, theirs = statistics.median(ours[1:]), statistics.median(theirs[1:])
    return {"reset_s": ours, "upstream_reset_s": theirs, "reset_speedup": theirs / ours}


def slowest_fork(domain):
    """Wall time of a snapshot and its restore elsewhere, at every step of a chain."""
    options = UNBOUND | {"domain": domain, "chain": None}
    with gym.make(ENV, **options) as env, gym.make(ENV, **options) as other:
        follower, times = Tau2Follower(env.unwrapped.track), []

        def fork():
            memgym_envs.restore(other, memgym_envs.snapshot(env))

        def fork_and_follow(obs):
            times.append(timed(time.perf_counter, fork))
            return follower(obs)

        play(env, env.unwrapped.task_ids[0], fork_and_follow)
    return max(times)


def strategies(options):
    named = options.strategy.split(",") if options.strategy else sorted({*STRATEGIES} - {"rag"})
    results = memgym_envs.compare(
        ENV,
        named,
        options.episodes,
        options.out,
        {"split": "test"},
        workers=1,
        trials=2,
        **SCORES_ONLY,
        progress=counter("chains"),
    )
    return {row["strategy"]: row for row in results["rows"]}


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--tasks", type=int, help="replay only the first few of each set")
    parser.add_argument("--rounds", type=int, default=5, help="timed resets in each domain")
    parser.add_argument("--strategy", help="names with commas (all but rag)")
    parser.add_argument("--episodes", type=int, default=10, help="chains, each played twice")
    parser.add_argument("--out", type=Path, default=Path("runs/tau2"))
    options = parser.parse_args()

    figures, targets = {"reasoner": "follower", "user": "scripted"}, {}
    for name, given in task_sets().items():
        found = baselines(name, given, options.tasks)
        figures |= {f"{name}_{figure}": value for figure, value in found.items()}
        targets[f"{name}: gold actions score 1 on every task"] = not found["gold_fails"]
    rows = strategies(options)
    for name, row in rows.items():
        figures[f"chain_{name}"] = {key: row[key] for key in ("score", "gain_ci", "pass_k")}
    targets[f"memory binds at chain={CALLS}"] = rows["full"]["gain_ci"][0] > 0
    forks = {domain: slowest_fork(domain) for domain in DOMAINS}
    wrapper = upstream_wrapper()
    for domain in DOMAINS:
        speed = resets(domain, wrapper, options.rounds) | {"slowest_fork_s": forks[domain]}
        figures |= {f"{domain}_{figure}": value for figure, value in speed.items()}
        targets[f"{domain}: warm resets at least 5 times upstream's"] = speed["reset_speedup"] >= 5
        targets[f"{domain}: forks in under 0.25 s"] = forks[domain] < 0.25
    finish(figures, targets, options.json)
