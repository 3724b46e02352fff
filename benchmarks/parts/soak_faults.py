"""Real commands, killed with signal 9 or starved of disk, and then run again."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from memgym_envs.wrappers import read_trajectories

MEMGYM = [sys.executable, "-m", "memgym_envs"]
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BENCH = "bench --env dr --set difficulty=easy --strategy summary --episodes 8 --no-noise --record"
LABEL = "rm label --env dr --kind outcome --rows 160"
RECORDER = """
import gymnasium as gym, itertools, memgym_envs, sys
from memgym_envs.wrappers import RecordTrajectory
env = RecordTrajectory(gym.make("MemGym/DR-v0", difficulty="easy", max_steps=30), sys.argv[1])
for seed in itertools.count():
    info = env.reset(seed=seed)[1]
    while not info["end_reason"]:
        info = env.step({"task": "open"})[4]
    print(seed, flush=True)
"""
# In a mount namespace of its own, which takes no privileges. What is left is copied out.
SMALL_DISK = """
mount -t tmpfs -o size="$1" none "$2" || exit 99
disk=$2; copy=$3; shift 3
"$@"; status=$?
cp -r "$disk"/. "$copy"; exit $status
"""


def command(words, out):
    return [*MEMGYM, *words.split(), "--out", str(out)]


def complete(words, out):
    subprocess.run(command(words, out), check=True, capture_output=True)


def finished_in(out):
    try:
        return (out / ".journal.jsonl").read_bytes().split(b"\n")[:-1]
    except FileNotFoundError:
        return []


def watched(words, out, is_due=lambda: False):
    """Runs until it ends, or is killed when that is due. Returns its status.

    It raises if work that was finished leaves the journal, as it would in a run that starts anew.
    """
    quiet, before = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}, finished_in(out)
    with subprocess.Popen(command(words, out), start_new_session=True, **quiet) as process:
        while process.poll() is None and not is_due():
            now = finished_in(out)
            is_over = (out / "results.json").exists() or (out / "rows.jsonl").exists()
            if not is_over and (
                now[: len(before)] != before or (before[:2] and before[1] in now[2:])
            ):
                os.killpg(process.pid, signal.SIGKILL)
                raise RuntimeError(f"{words} did finished work again.")
            time.sleep(0.02)
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
    return process.returncode


def killed_thrice(words, out):
    """Whether each kill came in mid-run, and the run then came to its end."""
    statuses = []
    for _ in range(3):
        due = len(finished_in(out)) + 2
        statuses.append(watched(words, out, lambda due=due: len(finished_in(out)) >= due))
    return [*statuses, watched(words, out)] == [-signal.SIGKILL] * 3 + [0]


def rows_of(out):
    results = json.loads((out / "results.json").read_text())
    recordings = [read_trajectories(out / "episodes" / e["recording"]) for e in results["episodes"]]
    return results["rows"], [own[0].steps for own in recordings]


def all_ended(printed, folder):
    ended = {each.header["seed"] for each in read_trajectories(folder) if each.end_reason}
    return bool(printed) and ended >= set(map(int, printed))


def recording_killed(folder):
    with subprocess.Popen(
        [sys.executable, "-c", RECORDER, folder], stdout=subprocess.PIPE
    ) as process:
        printed = [process.stdout.readline() for _ in range(20)]
        time.sleep(0.013)
        process.kill()
        return all_ended(printed + process.stdout.readlines(), folder)


def tiny_model(folder):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
    tokenizer = tokenizer.train_new_from_iterator([Path(__file__).read_text()], 600)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "head_dim": 8}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 4, "vocab_size": len(tokenizer)}
    model = transformers.AutoModelForCausalLM.from_config(transformers.Qwen3Config(**sizes))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def training_killed(folder):
    words = f"train memcalib --preset cpu --model {tiny_model(folder / 'base')} --steps 8"
    complete(words, whole := folder / "trained")
    cut = folder / "retrained"
    statuses = watched(words, cut, (cut / "checkpoint-3").exists), watched(words, cut)
    adapters = [(out / "adapter_model.safetensors").read_bytes() for out in (whole, cut)]
    return statuses == (-signal.SIGKILL, 0) and adapters[0] == adapters[1]


def kills(folder, _share):
    targets = {"recording keeps every finished episode": recording_killed(folder / "recorded")}
    for name, words, result in (
        ("bench", f"{BENCH} --workers 2", rows_of),
        ("labelling", f"{LABEL} --workers 1", lambda out: (out / "rows.jsonl").read_bytes()),
    ):
        complete(words, whole := folder / f"{name}-whole")
        held = killed_thrice(words, cut := folder / f"{name}-cut")
        targets[f"{name} ends as if it had not been killed"] = held and result(cut) == result(whole)
    return {}, targets | {"training ends with the same weights": training_killed(folder)}


def on_small_disk(words, folder, size):
    """Runs with `folder` that small, and leaves there what the run left."""
    (copy := folder.with_name(f"{folder.name}-copy")).mkdir()
    folder.mkdir()
    shell = ["unshare", "-rm", "sh", "-c", SMALL_DISK, "sh", size, folder, copy]
    done = subprocess.run([*shell, *words], capture_output=True, text=True)
    if done.returncode == 99 or "unshare:" in done.stderr:
        sys.exit(f"A small disk needs user namespaces: {done.stderr}")
    folder.rmdir()
    shutil.move(copy, folder)
    return done


def full_disk(folder, _share):
    done = on_small_disk([sys.executable, "-c", RECORDER, folder / "rec"], folder / "rec", "300k")
    is_kept = "No space left" in done.stderr and all_ended(done.stdout.split(), folder / "rec")
    figures, targets = {}, {"recording raises, and keeps every finished episode": is_kept}
    for name, words, size, result in (
        ("bench", f"{BENCH} --workers 1", "600k", rows_of),
        ("labelling", f"{LABEL} --workers 1", "300k", lambda o: (o / "rows.jsonl").read_bytes()),
    ):
        done = on_small_disk(command(words, out := folder / name), out, size)
        figures[name] = {"finished": len(finished_in(out)), "said": done.stderr.splitlines()[-1]}
        is_told = done.returncode == 1 and "disk is full" in done.stderr
        complete(words, whole := folder / f"{name}-whole")
        has_resumed = figures[name]["finished"] > 1 and watched(words, out) == 0
        has_resumed &= result(out) == result(whole)
        targets[f"{name} says so, and resumes to the same result"] = is_told and has_resumed
    return figures, targets
