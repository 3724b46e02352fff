import os
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest
from filelock import FileLock
from hypothesis import settings
from paths import ROOT, python_path
from servers import SMOL, MockServer
from worlds import make_echo, write_repo

from memgym_envs.harness.labelling.recipes import choose_recipes
from memgym_envs.harness.labelling.run import label_tracks, write_rows
from memgym_envs.registry import ENTRIES
from memgym_envs.sandbox import BACKENDS, probe
from memgym_envs.tracks.swe.generate import make_tasks
from memgym_envs.utils.journal import Journal

# Tests touch no engine but the one that was started for them.
os.environ["DOCKER_HOST"] = os.environ.get("MEMGYM_TEST_DOCKER", "unix:///nonexistent/docker.sock")

os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "RAY_USAGE_STATS_ENABLED": "0"}
# mini-swe-agent would read and make a folder in the user's home, and LiteLLM fetch its prices.
os.environ["MSWEA_GLOBAL_CONFIG_DIR"] = str(ROOT / ".pytest_cache" / "mini-swe-agent")
os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"

# On a CPU memrm takes seconds to load, and to read a summary. It has tests of its own.
os.environ["MEMGYM_SCORER"] = "lite"

# A background job ignores Ctrl-C, and so would the children that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_itemcollected(item):
    if {"docker", "labelled", "logs", "tokenizer"} & set(item.fixturenames):
        item.add_marker("heavy")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    may_skip = any(item.get_closest_marker(name) for name in ("gpu", "upstream"))
    if report.skipped and os.environ.get("CI") and not may_skip:
        report.outcome, report.longrepr = "failed", f"Skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def own_registry():
    """What a test registers is gone after it."""
    earlier = set(ENTRIES)
    yield
    for env_id in set(ENTRIES) - earlier:
        del ENTRIES[env_id], gym.registry[env_id]


@pytest.fixture(scope="session")
def logs():
    if not os.environ.get("MEMGYM_TEST_DATA"):
        pytest.skip("MEMGYM_TEST_DATA does not name the folder of public test data")
    return Path(os.environ["MEMGYM_TEST_DATA"], "logs")


@pytest.fixture(scope="session")
def docker():
    if not os.environ.get("MEMGYM_TEST_DOCKER"):
        pytest.skip("MEMGYM_TEST_DOCKER does not name an engine that has the test images")


@pytest.fixture
def env():
    env = make_echo()
    env.reset(seed=0)
    return env


@pytest.fixture
def server():
    with MockServer() as server:
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def tokenizer():
    import transformers

    return transformers.AutoTokenizer.from_pretrained(SMOL)


@pytest.fixture(params=BACKENDS)
def backend(request):
    if reason := probe(request.param):
        pytest.skip(f"{request.param}: {reason}")
    return request.param


@pytest.fixture(scope="session")
def shop_tasks(tmp_path_factory):
    """A task file made from a small repository, which is quicker to play than the default set."""
    folder = tmp_path_factory.mktemp("shop")
    make_tasks({str(write_repo(folder / "shop")): 4}, folder / "tasks.jsonl")
    return folder / "tasks.jsonl"


@pytest.fixture
def memgym(tmp_path):
    def memgym(*words, typed="", status=0):
        done = subprocess.run(
            [sys.executable, "-m", "memgym_envs", *map(str, words)],
            input=typed,
            text=True,
            capture_output=True,
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": python_path()},
        )
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done.stderr if status else done.stdout

    return memgym


@pytest.fixture(scope="session")
def labelled(tmp_path_factory):
    """A folder of rows from two tracks. It takes half a minute, so xdist's workers share it."""
    own = tmp_path_factory.getbasetemp()
    shared = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "labelled"
    with FileLock(shared.with_suffix(".lock")):
        if not shared.exists():
            folder = tmp_path_factory.mktemp("rows")
            recipes = choose_recipes(["MemGym/DR-v0", "MemGym/AMemGym-v0"], ["outcome"], moments=2)
            played = label_tracks(recipes, 240, Journal(folder / ".journal.jsonl"), workers=1)
            write_rows(folder, [record for records in played.values() for record in records])
            folder.rename(shared)
    return shared
