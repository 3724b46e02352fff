"""The web track: strategies under the follower, and steps beside BrowserGym's on the same pages."""

import json
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
from parts.report import arguments, counter, finish

import memgym_envs
from memgym_envs.tracks.web.browser import executable
from memgym_envs.tracks.web.server import AppServer

ENV = "MemGym/WebArena-v0"
STRATEGIES = ["self", "window", "mask", "summary", "bm25"]
PEER_DELAY = 0.5  # BrowserGym's default sleep before it looks at the page


def peer_python(out):
    """It pins a Playwright that is too old for ours."""
    python = out / "browsergym" / "bin" / "python"
    if not (made := out / "browsergym" / "made").exists():
        subprocess.run([sys.executable, "-m", "venv", out / "browsergym"], check=True)
        subprocess.run(
            [python, "-m", "pip", "-q", "install", "browsergym-core==0.14.3"], check=True
        )
        made.touch()
    return python


def our_seconds(env, task_id, names):
    env.reset(seed=0, options={"task_id": task_id})
    obs, seconds = env.step({"task": "scroll 1"})[0], []
    for name in names:
        page = obs["messages"][-1]["content"]
        line = re.search(rf'(?m)^.*(?:"{name}"|: {name}$).*', page)[0]
        command = f"click {re.search(r'ref=(e[0-9]+)', line)[1]}"
        start = time.perf_counter()
        obs, *_, info = env.step({"task": command})
        seconds.append((time.perf_counter() - start, info["page"]))
    if len({page for _, page in seconds}) < 2:
        sys.exit(f"The clicks in {task_id} changed no page.")
    return [each for each, _ in seconds]


def speed(python, task_id, names, **options):
    """Median wall time of a click and the text of the whole page after it, in one Chromium."""
    with gym.make(ENV, screen_characters=10**5, budget=10**6, **options) as env:
        ours = statistics.median(our_seconds(env, task_id, names))
        server = AppServer(env.unwrapped.track.source.task(task_id).files)
    figures = {"step_ms": 1000 * ours}
    for name, delay in (("peer", PEER_DELAY), ("peer_without_sleep", 0)):
        job = json.dumps([server.url, executable(), delay, names])
        command = [python, Path(__file__).parent / "parts/web_peer.py"]
        theirs = statistics.median(json.loads(subprocess.check_output(command, input=job.encode())))
        figures |= {f"{name}_ms": 1000 * theirs, f"{name}_ratio": theirs / ours}
    server.close()
    return figures


def strategies(episodes, out):
    results = memgym_envs.compare(
        ENV, STRATEGIES, episodes, out, {"split": "test"}, noise=False, progress=counter("episodes")
    )
    keys = ("score", "gain_ci", "steps")
    return {row["strategy"]: {key: row[key] for key in keys} for row in results["rows"]}


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--root", help="a checkout of WebArena-Infinity, to time its Gmail too")
    parser.add_argument("--episodes", type=int, default=30, help="0 leaves the strategies out")
    parser.add_argument("--clicks", type=int, default=10, help="on each of two links. 0 times none")
    parser.add_argument("--out", type=Path, default=Path("runs/web"))
    given = parser.parse_args()

    figures, targets = {"reasoner": "follower"}, {}
    pages = {"shop": ("shop/train-0", ["Orders", "Inbox"], {"difficulty": "classic"})}
    if given.root:
        pages["gmail"] = ("gmail/task_e1", ["Starred", "Inbox"], {"root": given.root})
    for app, (task_id, names, options) in pages.items() if given.clicks else ():
        if not executable():
            sys.exit("Both sides must use one Chromium. Name it in MEMGYM_CHROMIUM.")
        found = speed(peer_python(given.out), task_id, names * given.clicks, **options)
        figures |= {f"{app}_{name}": value for name, value in found.items()}
        targets[f"{app}: steps 3 times as fast as BrowserGym's"] = found["peer_ratio"] >= 3
    if given.episodes:
        figures |= strategies(given.episodes, given.out)
    finish(figures, targets, given.json)
