"""How much memory decides on each track, at its defaults, under the embedded reasoners."""

from functools import partial
from pathlib import Path

from parts.report import arguments, counter, finish

from memgym_envs.agents.notes import REPLY_TOKENS
from memgym_envs.cli.common import find_env
from memgym_envs.harness.bench.scores import paired_gain
from memgym_envs.harness.model_roles import ModelRoles
from memgym_envs.harness.provenance import revisions
from memgym_envs.harness.runs import Workers, plan, run_jobs
from memgym_envs.memory_spaces.protocols import INFRASTRUCTURE_ENDINGS
from memgym_envs.registry import SUITES
from memgym_envs.utils.outputs import claim
from memgym_envs.utils.stats import mean

LEAST_GAIN, LEAST_SHARE = 0.3, 0.5
OPTIONS = {"split": "test"}
# The tokens that each player restates, and its strategies. A restater with no limit would only
# repeat what `full` shows anyway, so it plays `none` alone.
PLAYERS = {
    "silent": (0, ["none", "full", "self"]),
    "restating": (REPLY_TOKENS, ["none", "full"]),
    "unlimited": (10**9, ["none"]),
}
HEADINGS = [
    *("Track", "Tasks", "Silent: `none`", "`full`", "Gain", "Restating: `none`", "`full`", "Gain"),
    *("Note-taker", "Won back", "No limit: `none`"),
]


def play(env_id, tasks, given):
    """For each player and strategy, the episodes by task and seed."""
    played, folder = {}, given.out / env_id.replace("/", "-")
    with claim(folder, "bench", {"revisions": revisions([env_id])}, restart=given.restart) as out:
        for player, (restate, strategies) in PLAYERS.items():
            jobs = plan(env_id, strategies, tasks, 0, OPTIONS)
            episodes = run_jobs(
                jobs,
                OPTIONS,
                out.journal,
                workers=Workers(given.workers, processes=True),
                scorer=None,
                progress=partial(counter(f"{env_id} {player}"), total=len(jobs)),
                models=ModelRoles(restate=restate),
            )
            for each in episodes:
                if each["end_reason"] in INFRASTRUCTURE_ENDINGS:
                    raise RuntimeError(f"An episode was lost, so run it again: {each['error']}")
                pairs = played.setdefault((player, each["strategy"]), {})
                pairs[each["task_id"], each["seed"]] = each
    return played


def measured(played):
    figures = {
        f"{player}_{strategy}": mean(each["score"] for each in pairs.values())
        for (player, strategy), pairs in played.items()
    }
    for name, ours, theirs in (
        ("silent", ("silent", "full"), ("silent", "none")),
        ("restating", ("restating", "full"), ("restating", "none")),
        ("notes", ("silent", "self"), ("silent", "none")),
        ("unlimited", ("restating", "full"), ("unlimited", "none")),
    ):
        gain, interval, _ = paired_gain(played[ours], played[theirs])
        figures |= {f"{name}_gain": gain, f"{name}_gain_ci": interval}
    whole = figures["silent_gain"]
    figures["won_back"] = figures["notes_gain"] / whole if whole > 0 else None
    for strategy in ("none", "full", "self"):
        for cost in ("steps", "tokens"):
            episodes = played["silent", strategy].values()
            figures[f"{strategy}_{cost}"] = mean(each[cost] for each in episodes)
    return figures | {"note_taker": next(iter(played["silent", "self"].values()))["reasoner"]}


def cells(figures):
    def scores(player):
        low, high = figures[f"{player}_gain_ci"]
        gain = f"{figures[f'{player}_gain']:+.2f} ({low:+.2f} to {high:+.2f})"
        return f"{figures[f'{player}_none']:.2f}", f"{figures[f'{player}_full']:.2f}", gain

    share = "-" if figures["won_back"] is None else f"{figures['won_back']:.0%}"
    notes, unlimited = f"{figures['silent_self']:.2f}", f"{figures['unlimited_none']:.2f}"
    return [*scores("silent"), *scores("restating"), notes, share, unlimited]


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--env", help="ids, with commas. Default: those of the standard suite")
    parser.add_argument("--tasks", type=int, help="for each track. Default: as many as the suite")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("runs/tracks"), help="where it resumes")
    parser.add_argument("--restart", action="store_true", help="play finished episodes again")
    given, sizes = parser.parse_args(), SUITES["standard"]
    if given.workers < 1 or (given.tasks is not None and given.tasks < 2):
        parser.error("It needs a worker, and two tasks for an interval.")

    figures, targets, lines = {}, {}, [HEADINGS, ["---"] * len(HEADINGS)]
    for env_id in list(map(find_env, given.env.split(","))) if given.env else sizes:
        tasks = given.tasks or sizes.get(env_id, 10)
        figures[env_id] = own = measured(play(env_id, tasks, given)) | {"tasks": tasks}
        lines.append([env_id, str(tasks), *cells(own)])
        for player in ("silent", "restating"):
            is_met = round(own[f"{player}_gain"], 9) >= LEAST_GAIN
            targets[f"{env_id}: full gains {LEAST_GAIN} over none, {player}"] = is_met
        is_met = (own["won_back"] or 0) > LEAST_SHARE
        targets[f"{env_id}: the note-taker wins back over half of the silent gain"] = is_met
    print(*(f"| {' | '.join(line)} |" for line in lines), "", sep="\n")
    finish(figures, targets, given.json)
