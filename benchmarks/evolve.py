"""What each loop of evolution gains, on test seeds. A killed run resumes."""

import sys
from pathlib import Path

from parts.report import arguments, finish

import memgym_envs
from memgym_envs.evolution import ledger
from memgym_envs.evolution.amemgym import ARMS
from memgym_envs.evolution.run import train_specialist
from memgym_envs.harness.tables import markdown

BESIDE = ["window(steps=16)", "full"]  # AutoMem's window
AMEMGYM = "MemGym/AMemGym-v0"
GAMES = {
    "crafter": {"env_id": "MemGym/Crafter-v0", "selection": 16, "test": 30},
    "minihack": {"env_id": "MemGym/MiniHack-v0", "selection": 48, "test": 96},
    "nethack": {"env_id": "MemGym/NetHack-v0", "selection": 10, "test": 16},
}
GAMES["nethack"]["options"] = {"max_steps": 1000}
# At the default, all that a user says fits the file, and there is no write failure to remove.
CROWDED = {"difficulty": "paper", "memory_budget": 500, "quiz": True}
# A few messages and two questions, since a language model on a CPU takes seconds for each turn.
BRIEF = {"difficulty": "paper", "periods": 0, "questions": 2, "memory_budget": 2000}
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PARTS = [*GAMES, "amemgym", "specialist"]


def progress(stage, done, total):
    print(f"\r{stage} {done}/{total}", end="\n" * (done == total), file=sys.stderr)


def shown(name, found):
    print(f"# {name}\n\n{markdown(ledger.report(found))}")
    return {"best": f"version-{found['best']}", **found["test"]["rows"]}


def game(name, out, run):
    run = run | GAMES[name] | {"rounds": 5, "review": 3}
    return {
        f"{name}, {reviewer}": memgym_envs.evolve(
            out=out / name / reviewer, reviewer=reviewer, beside=beside, **run
        )
        for reviewer, beside in (("scripted", BESIDE), ("random", ()))
    }


def write_policy(out, run):
    run = run | {"options": CROWDED, "selection": 12, "test": 30}
    return {
        f"amemgym, {arm}": memgym_envs.evolve(AMEMGYM, out / "amemgym" / arm, feedback=arm, **run)
        for arm in ARMS
    }


def specialist(out, run):
    sizes = {"rounds": 1, "review": 40, "selection": 6, "test": 8, "examples": 100, "turns": 30}
    model = {"base": SMOL, "weights": "fp32", "reply_tokens": 128}
    scaffold = Path(__file__).parent / "parts/evolve_scaffold.toml"
    run = run | sizes | model | {"options": BRIEF, "scaffold": scaffold}
    return {"specialist": train_specialist(AMEMGYM, out / "specialist", **run)}


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("runs/evolve-benchmark"))
    given = parser.parse_args()
    common = {"progress": progress, "workers": given.workers, "processes": True}
    figures, targets = {}, {}
    for part in given.only:
        if part in GAMES:
            ledgers = game(part, given.out, common)
        else:
            ledgers = (write_policy if part == "amemgym" else specialist)(given.out, common)
        figures |= {name: shown(name, found) for name, found in ledgers.items()}
    if rows := figures.get("specialist"):
        best = rows[rows["best"]]
        valid = best["valid_turns"] >= 0.9 * best["held_out_turns"]
        targets["the specialist's operations are valid in 90% of held-out turns"] = valid
    finish(figures if given.json else {}, targets, given.json)
