"""How well notes in a model's own words are read, and what shaping costs as the files grow.

`parts/notes.jsonl` has model-written, model-labelled notes on facts of test tasks.
No rule was tuned on them.
"""

import json
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import gymnasium as gym
from parts.report import arguments, counter, finish

from memgym_envs import rm
from memgym_envs.harness.factory import embedded_reasoner
from memgym_envs.harness.replay import timeline
from memgym_envs.harness.replay.recorded_episodes import read_episodes
from memgym_envs.memory_spaces import estimate_tokens
from memgym_envs.memory_spaces.claims import entries
from memgym_envs.memory_spaces.sources import Sources, WorldStep
from memgym_envs.wrappers import MemRMReward, RecordTrajectory

NOTES = Path(__file__).parent / "parts/notes.jsonl"
SIZES, STEPS = (2000, 190_000), 98


def reached(case):
    """The case's fact, and all that the world had said by then."""
    env_id = f"MemGym/{case['env']}-v0"
    with gym.make(env_id, split="test", budget=400_000, **case["options"]) as env:
        reasoner = embedded_reasoner(env_id, env)
        obs, _ = env.reset(seed=0, options={"task_id": case["task"]})
        sources = Sources(obs["messages"][1]["content"])
        for step in range(1, case["step"] + 1):
            obs, *_ = env.step({"task": (command := reasoner(obs))})
            sources.add(WorldStep(step, command, obs["messages"][-1]["content"]))
        return next(each for each in env.unwrapped.facts() if each.id == case["fact"]), sources


def reading():
    lines = NOTES.read_text(encoding="utf-8").splitlines()
    found, show = defaultdict(list), counter("notes")
    for done, case in enumerate(map(json.loads, lines), 1):
        fact, sources = reached(case)
        for kind, notes in case["notes"].items():
            for note in notes:
                own = list(entries(note))
                is_false = any(sources.trace(e).is_false or fact.contradicted_in(e) for e in own)
                found[f"{kind}, holds the fact, {case['env']}"].append(fact.visible_in(note))
                found[f"{kind}, holds the fact"].append(fact.visible_in(note))
                found[f"{kind}, quotes the fact"].append(any(e in note for e in fact.evidence))
                found[f"{kind}, called false"].append(is_false)
        show(done, len(lines))
    return {name: f"{sum(own)} of {len(own)}" for name, own in sorted(found.items())}


def editing(tokens, wrap, track="Crafter"):
    """The mean milliseconds of a step that changes one line of the files."""
    line = "cell {}: grass, with a tree to the north\n"
    count = tokens // estimate_tokens(line.format(tokens // 20))
    text, times = "".join(map(line.format, range(count))), []
    with wrap(gym.make(f"MemGym/{track}-v0", memory_budget=200_000)) as env:
        env.reset(seed=0)
        env.step({"memory": [{"op": "create", "path": "map.md", "file_text": text}], "reply": "."})
        for step in range(STEPS):
            key = f"cell {count * step // STEPS}"
            change = {"op": "upsert", "path": "map.md", "key": key, "text": "water"}
            began = time.process_time()
            obs, *_ = env.step({"memory": [change], "task": "noop"})
            times.append(time.process_time() - began)
        assert 0.9 < obs["memory"]["files"][0]["tokens"] / tokens < 1.05 or tokens < 10_000
    return 1000 * statistics.mean(times)


def viewing(tokens):
    """Seconds to turn a recording of those steps, made without shaping, into the viewer's data."""
    with tempfile.TemporaryDirectory() as folder:
        editing(tokens, lambda env: RecordTrajectory(env, folder))
        began = time.perf_counter()
        timeline.build(*read_episodes(folder), rm.load(), estimate_tokens)
        return time.perf_counter() - began


def main():
    parser = arguments(__doc__)
    parser.add_argument("--parts", default="reading,cost")
    given = parser.parse_args()
    figures, targets = reading() if "reading" in given.parts else {}, {}
    if "cost" in given.parts:
        editing(SIZES[0], MemRMReward)  # warms up
        cases = {
            "bare": (lambda env: env,),
            "shaped": (MemRMReward,),
            "shaped with declared facts": (MemRMReward, "AMemGym"),
        }
        for name, case in cases.items():
            small, large = (statistics.median(editing(n, *case) for _ in range(3)) for n in SIZES)
            figures[f"{name} step, ms"] = f"{small:.2f} and {large:.2f}, {large / small:.2f}x"
            targets[f"{name}: large files cost at most 3x"] = large <= 3 * small
        figures["view, seconds"] = viewing(SIZES[1])
    finish(figures, targets, given.json)


if __name__ == "__main__":
    main()
