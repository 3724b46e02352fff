"""What a newcomer runs first: the README's example, the tutorial and the demo.

The tutorial and the guide fence their code as `py`, so that test_project.py does not run it again.
"""

import itertools
import re
import shlex
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from paths import ROOT

from demo import learning

BREAK = "<<next block>>"


def run(*arguments, cwd):
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def blocks_of(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def checked_output(page, folder):
    """Each block of code must print just what the `text` block after it shows."""
    pairs = itertools.pairwise([*blocks_of(page), ("", "")])
    steps = [
        (code, shown if following == "text" else "")
        for (kind, code), (following, shown) in pairs
        if kind in ("py", "python")
    ]
    done = run("-c", f"\nprint({BREAK!r})\n".join(code for code, _ in steps), cwd=folder)
    assert done.stdout.split(f"{BREAK}\n") == [shown for _, shown in steps]
    assert done.stderr == ""
    return done.stdout


@pytest.mark.parametrize("page", ["README.md", "docs/guides/train-with-shaping.md"])
def test_the_example_earns_the_shaped_reward_that_its_page_shows(page, tmp_path):
    assert re.search(r"\+0\.\d+, saved: ", checked_output(page, tmp_path))


def test_the_tutorial_trains_a_policy_and_opens_its_reports(tmp_path):
    printed = checked_output("docs/tutorial.md", tmp_path)
    before, *_, after = map(float, re.findall(r"test score ([\d.]+)", printed))
    assert after > before + 0.4

    shell = "".join(code for kind, code in blocks_of("docs/tutorial.md") if kind == "sh")
    for command in re.findall(r"^memgym (view .*)", shell, re.M):
        run("-m", "memgym_envs", *shlex.split(command), "--no-open", cwd=tmp_path)
    assert {each.parent.name for each in tmp_path.glob("runs/*/report.html")} == {
        "trained",
        "compared",
    }


def test_no_example_discards_a_run_that_the_manual_has_you_make():
    scripts = [each.read_text() for each in ROOT.glob("examples/*.py")]
    discarded = re.findall(r'out="(.*?)"', "".join(s for s in scripts if "restart=True" in s))
    manual = "".join(page.read_text() for page in ROOT.glob("docs/**/*.md"))
    assert discarded and not set(discarded) & set(re.findall(r"runs/[\w/-]+", manual))


def test_a_small_demo_draws_each_run_and_claims_nothing(tmp_path):
    small = ["--tasks=2", "--runs=1", "--episodes=32", "--workers=2", f"--out={tmp_path}"]
    printed = " ".join(run("-m", "demo", *small, cwd=ROOT).stdout.split())
    assert "not established" in printed and "is established" not in printed
    assert re.search(r"bm25 searches old steps 1.00 .* none drops the oldest steps 0.00", printed)
    assert printed.endswith(f"Open {tmp_path / 'demo.html'} to see the learning curves.")

    page = (tmp_path / "demo.html").read_text()
    plot = ElementTree.fromstring(re.search("<svg.*</svg>", page)[0])
    assert [line.get("class") for line in plot.iter("polyline")] == ["run", "mean"] * 2
    assert (tmp_path / re.search('href="(.*?)"', page)[1]).exists()


@pytest.mark.parametrize(
    ("shaped", "plain", "chance"),
    [
        ([0.9, 0.8, 0.7], [0.1, 0.2, 0.3], 2 / 20),
        ([0.1, 0.2, 0.3], [0.9, 0.8, 0.7], 2 / 20),
        ([0.9, 0.8, 0.7, 0.3], [0.1, 0.2, 0.0, 0.4], 4 / 70),
        ([0.9, 0.8, 0.7, 0.6], [0.1, 0.2, 0.0, 0.4], 2 / 70),
        ([0.3] * 7, [0.3] * 7, 1),
    ],
)
def test_the_demo_calls_a_difference_established_only_by_an_exact_test(shaped, plain, chance):
    assert learning.chance_of_gap(shaped, plain) == pytest.approx(chance)
    curves = learning.Curves([32], np.array([shaped]).T, np.array([plain]).T, tasks=10)
    assert ("is established" in learning.answer(curves)) == (chance < 0.05)
