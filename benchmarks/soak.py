"""Whether the suite holds up: many episodes, many forks, kills, a full disk, and large inputs.

Each part runs in a process of its own, which is stopped at the cap on memory or on time.
With an engine at MEMGYM_TEST_DOCKER that has the test images, SWE is also played in containers.
"""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from parts import soak_episodes, soak_faults, soak_sizes
from parts.report import arguments, finish

PARTS = {
    "episodes": soak_episodes.many_episodes,
    "forks": soak_episodes.many_forks,
    "kills": soak_faults.kills,
    "disk": soak_faults.full_disk,
    "sizes": soak_sizes.tenfold,
    "viewer": soak_sizes.long_report,
}


def family(process):
    with contextlib.suppress(psutil.Error):
        return [process, *process.children(recursive=True)]
    return []


def gigabytes(processes):
    """Shared pages count once for each process, so this errs high."""
    total = 0
    for each in processes:
        with contextlib.suppress(psutil.Error):
            total += each.memory_info().rss
    return total / 2**30


def capped(part, given):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, "--only", part, "--inside", folder]
        began, peak = time.monotonic(), 0
        process = psutil.Popen([*command, "--share", str(given.share)], stdout=subprocess.DEVNULL)
        while process.poll() is None:
            peak = max(peak, gigabytes(members := family(process)))
            if peak > given.gigabytes or time.monotonic() - began > 60 * given.minutes:
                for each in members:
                    with contextlib.suppress(psutil.Error):
                        each.kill()
            time.sleep(1)
        spent = {"peak_gb": round(peak, 2), "minutes": round((time.monotonic() - began) / 60, 1)}
        if process.returncode:
            return spent, {f"{part}: it ends within the caps, with no error": False}
        figures, targets = json.loads(Path(folder, "found.json").read_text())
        return figures | spent, {f"{part}: {name}": met for name, met in targets.items()}


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--gigabytes", type=float, default=4, help="for a part's processes")
    parser.add_argument("--minutes", type=float, default=30, help="for a part")
    parser.add_argument("--share", type=float, default=1, help="of the episodes and forks")
    parser.add_argument("--inside", type=Path, help="run one part here, with no cap")
    given = parser.parse_args()
    if given.inside:
        found = PARTS[given.only[0]](given.inside, given.share)
        (given.inside / "found.json").write_text(json.dumps(found))
    else:
        found = {part: capped(part, given) for part in given.only}
        targets = {name: met for _, own in found.values() for name, met in own.items()}
        if given.share < 1:
            targets["all episodes and forks were played"] = False
        finish({part: figures for part, (figures, _) in found.items()}, targets, given.json)
