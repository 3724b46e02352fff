"""Strategies on real GPT-4o episodes, and the reasoner calls that a replay saves."""

import time

from parts.report import arguments, finish, log_folder

import memgym_envs
from memgym_envs.harness.replay.report import replay_report
from memgym_envs.harness.tables import markdown
from memgym_envs.memory_spaces.strategies import STRATEGIES

BUDGET = 3000
LONG = 20  # replies


class Counted:
    """How often a policy is asked does not depend on what it answers."""

    calls = 0

    def __call__(self, obs):
        self.calls += 1
        return ""


def judge_one_compression(episodes, policy, control):
    """The recorded replies and the calls made, over the episodes that are compressed at all."""
    runner = memgym_envs.ObservationReplayRunner(
        policy, "summary", BUDGET, ask="first", control=control
    )
    return [result for result in map(runner.run, episodes) if result["judged"]]


def main():
    parser = arguments(__doc__)
    parser.add_argument("--rag", action="store_true", help="add rag, which is not timed")
    parser.add_argument("--model", help="also measure this model's divergence on the long episodes")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    log = log_folder() / "tau-bench-airline-gpt-4o.json"

    started = time.perf_counter()
    names = [name for name in STRATEGIES if name != "rag"]
    results = memgym_envs.replay(log, names, BUDGET, workers=options.workers)
    figures = {"episodes": results["rows"][0]["episodes"], "seconds": time.perf_counter() - started}
    if options.rag:
        results["rows"] += memgym_envs.replay(log, ["rag"], BUDGET)["rows"]
    print(markdown(replay_report(results)[:1]))
    for name in ("compression", "p_safe", "evidence_visible"):
        figures[name] = {row["strategy"]: round(row[name], 3) for row in results["rows"]}

    long = [each for each in memgym_envs.read_episodes(log) if len(each.steps) > LONG]
    for name, control in (("fewer_calls", False), ("fewer_calls_with_control", True)):
        policy = Counted()
        judged = judge_one_compression(long, policy, control)
        figures["long_episodes"] = len(judged)
        figures[name] = sum(result["total_steps"] for result in judged) / policy.calls
    if options.model:
        model = memgym_envs.models.load(options.model, temperature=0, max_tokens=96)
        judged = judge_one_compression(long, model, control=True)
        for name in ("divergence_rate", "control_divergence_rate"):
            figures[name] = sum(result[name] for result in judged) / len(judged)

    targets = {
        "120 episodes under every strategy that needs no model in 30 s": (
            figures["episodes"] == 120 and figures["seconds"] < 30
        ),
        "10 times fewer reasoner calls than full reruns": figures["fewer_calls"] >= 10,
    }
    finish(figures, targets, options.json)


if __name__ == "__main__":
    main()
