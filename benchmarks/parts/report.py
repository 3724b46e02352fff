"""What the benchmark scripts share."""

import argparse
import json
import os
import platform
import sys
from pathlib import Path

# For comparisons that report no P(SAFE). The scores are the same with any scorer.
SCORES_ONLY = {"noise": False, "scorer": "none"}


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--json", action="store_true", help="end with one line of JSON")
    return parser


def log_folder():
    if "MEMGYM_TEST_DATA" not in os.environ:
        sys.exit(
            "Set MEMGYM_TEST_DATA to the folder of public test data (see docs/results/index.md)."
        )
    return Path(os.environ["MEMGYM_TEST_DATA"], "logs")


def counter(label):
    """A `progress` for `memgym_envs.compare`."""

    def show(done, total):
        print(f"\r{label} {done}/{total}", end="\n" * (done == total), file=sys.stderr)

    return show


def finish(figures, targets, as_json):
    """`targets` says for each target, in words, whether it was met."""
    figures["machine"] = f"{os.cpu_count()} {platform.machine()} cores, Python {sys.version[:4]}"
    for name, value in figures.items():
        print(f"{name}: {f'{value:.4g}' if isinstance(value, float) else value}")
    for target, met in targets.items():
        print(f"{'met   ' if met else 'MISSED'} {target}")
    if as_json:
        print(json.dumps(figures | {"targets_met": all(targets.values())}))
