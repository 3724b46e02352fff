"""A pretrained model learns to keep memory, through MemGym's own commands.

On DR's starter tasks the track's reader acts, and the model has the seat `memory`. It is scored on
held-out tasks as it comes, after a short supervised start on the note-taker's episodes, and after
GRPO from that start with and without shaping, on the same tasks and the same number of episodes.

Two commands run at a time, on a core each. The same call resumes, and more --steps extend a run.
"""

import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from parts.report import arguments, finish

from memgym_envs.harness.bench.scores import paired_gain
from memgym_envs.memory_spaces.protocols import INFRASTRUCTURE_ENDINGS
from memgym_envs.training.reporting.figures import held_out_figures

# The fewest pages at which even `none` has lost the needed one when the question is due. With less
# budget, one needless note pushes the search's result out of view, and RL finds no reward.
TASKS = "--env dr --seat memory --set difficulty=starter --budget 740"
LENGTH, SUPERVISED_LENGTH = 450, 400  # tokens of pages
REPLY_TOKENS = 48
# The track declares its facts, so every scorer gives the same rewards, and lite takes no time.
ARMS = {
    "unshaped": "",
    "shaped": "--scorer lite",
    "segment-shaped": "--scorer lite --segment-shaping",
}
BENCH = f"bench {TASKS} --scorer lite --no-noise --workers 1"


def memgym(out, name, words, *more):
    """What it prints goes to NAME.log, which shows its progress."""
    words, log = [*words.split(), *map(str, more)], out / f"{name}.log"
    print(f"memgym {shlex.join(words)}", file=sys.stderr)
    with log.open("a") as file:
        command, env = [sys.executable, "-m", "memgym_envs", *words], {"OMP_NUM_THREADS": "1"}
        if subprocess.run(command, stdout=file, stderr=file, env=os.environ | env).returncode:
            sys.exit(f"{log} ends with: {log.read_text().splitlines()[-1]}")


def scored(folder, strategy="self"):
    episodes = json.loads((folder / "results.json").read_text())["episodes"]
    return {
        (each["task_id"], each["seed"]): each
        for each in episodes
        if each["strategy"] == strategy and each["end_reason"] not in INFRASTRUCTURE_ENDINGS
    }


def bench(given, name, model=None):
    """Greedy. Without a model, the note-taker has the seat."""
    folder = given.out / f"test-{name}-on-{given.episodes}"
    words = f"{BENCH} --set length={LENGTH} --episodes {given.episodes}"
    words += f" --temperature 0 --max-tokens {REPLY_TOKENS}"
    player = ["--model", f"hf:{model}"] if model else []
    memgym(given.out, f"test-{name}", words, *player, "--record", "--out", folder)
    return folder


def evened(every, chosen, count):
    """Only one reply in eight writes a note, which is the part that takes examples to learn."""
    lines = every.read_text().splitlines(keepends=True)
    writes = ['"append"' in json.loads(line)["completion"][0]["content"] for line in lines]
    notes = [line for line, is_note in zip(lines, writes, strict=True) if is_note][: count // 2]
    others = [line for line, is_note in zip(lines, writes, strict=True) if not is_note]
    chosen.write_text("".join(notes + others[: count - len(notes)]))


def supervised_start(given):
    out, every, data = given.out, given.out / "replies.jsonl", given.out / "examples.jsonl"
    words = f"{BENCH} --set length={SUPERVISED_LENGTH} --split train --record"
    words += f" --episodes {given.examples // 2 + 10}"
    memgym(out, "teacher", words, "--out", out / "teacher")
    recordings = out / "teacher/episodes/MemGym-DR-v0/self"
    memgym(out, "export", "train export --seat memory --min-reward 1", recordings, "--out", every)
    evened(every, data, given.examples)
    words = "train sft --batch 4 --rank 16 --weights fp32"
    words += f" --learning-rate {given.sft_rate} --seed {given.seed}"
    memgym(out, "sft", words, data, "--model", given.model, "--out", out / "sft")
    return bench(given, "sft", out / "sft")


def reinforced(given, arm):
    folder = given.out / arm
    words = (
        f"train grpo {TASKS} --set length={LENGTH} {ARMS[arm]} --preset cpu --steps {given.steps}"
    )
    words += f" --with groups={given.groups} --with group_size={given.group_size}"
    words += f" --with learning_rate={given.rl_rate} --with max_tokens={REPLY_TOKENS}"
    words += f" --with seed={given.seed} --with tokens_per_pass=4096 --report-to tensorboard"
    memgym(given.out, arm, words, "--model", given.out / "sft", "--out", folder)
    if (taken := len(json.loads((folder / "training.json").read_text())["steps"])) != given.steps:
        sys.exit(f"{folder} has taken {taken} steps. Ask for at least that many.")
    return bench(given, f"{arm}-{given.steps}", folder)


def score_figures(name, pairs):
    found = held_out_figures([task for task, _ in pairs], [e["score"] for e in pairs.values()])
    interval = [round(found[edge], 3) for edge in ("score_low", "score_high")]
    return {f"{name}, score": found["score"], f"{name}, 95% interval": interval}


def training_figures(arm, folder):
    steps = json.loads((folder / "training.json").read_text())["steps"]
    return {
        f"{arm}, task reward by step": [round(each["task_reward"], 2) for each in steps],
        f"{arm}, sampled tokens": int(sum(each["sampled_tokens"] for each in steps)),
        f"{arm}, trained segments": int(sum(each["trained_segments"] for each in steps)),
    }


def main():
    parser = arguments(__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--out", type=Path, default=Path("runs/pretrained"))
    parser.add_argument("--episodes", type=int, default=32, help="held-out tasks")
    parser.add_argument("--examples", type=int, default=192, help="replies in the supervised start")
    parser.add_argument("--sft-rate", type=float, default=1e-3)
    parser.add_argument("--steps", type=int, default=16, help="of GRPO. 0 stops before it")
    parser.add_argument("--groups", type=int, default=1)
    parser.add_argument("--group-size", type=int, default=4)
    parser.add_argument("--rl-rate", type=float, default=2e-4)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=["unshaped", "shaped"])
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    arms = list(dict.fromkeys(given.arms)) if given.steps else []

    teacher = bench(given, "note-taker")
    with ThreadPoolExecutor(2) as pool:
        before = pool.submit(bench, given, "untrained", given.model)
        started = pool.submit(supervised_start, given)
        folders = {"untrained": before.result(), "supervised": started.result()}
        folders |= zip(arms, pool.map(lambda arm: reinforced(given, arm), arms), strict=True)

    played = {name: scored(teacher, name) for name in ("none", "full")}
    played |= {"note-taker": scored(teacher)} | {k: scored(each) for k, each in folders.items()}
    figures, gains = {}, {}
    for name, pairs in played.items():
        figures |= score_figures(name, pairs)
    compared = [("supervised", "untrained"), *((arm, "supervised") for arm in arms)]
    compared += [(arm, "unshaped") for arm in arms if arm != "unshaped" and "unshaped" in arms]
    for ours, theirs in compared:
        gain, interval, _ = paired_gain(played[ours], played[theirs])
        gains[f"{ours} over {theirs}"] = interval[0] > 0
        figures[f"{ours} over {theirs}, gain"] = gain
        figures[f"{ours} over {theirs}, 95% interval"] = [round(edge, 3) for edge in interval]
    for arm in arms:
        figures |= training_figures(arm, given.out / arm)
    targets = {f"{name} is above 0, with its interval": met for name, met in gains.items()}
    finish(figures, targets, given.json)


if __name__ == "__main__":
    main()
