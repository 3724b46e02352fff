import subprocess
import sys

from paths import ROOT

# One process for all, since most of the time goes to importing torch.
ASK_EACH_FOR_HELP = """
import runpy, sys
for script in sys.argv[1:]:
    sys.argv = [script, "--help"]
    try:
        runpy.run_path(script, run_name="__main__")
    except SystemExit as end:
        assert not end.code, f"{script}: {end.code}"
"""


def test_every_benchmark_starts():
    scripts = sorted(ROOT.glob("benchmarks/*.py"))
    command = [sys.executable, "-c", ASK_EACH_FOR_HELP, *scripts]
    done = subprocess.run(command, cwd=ROOT / "benchmarks", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("usage: ") == len(scripts) > 0
