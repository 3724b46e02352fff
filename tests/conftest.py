import os
from pathlib import Path

import pytest
from hypothesis import settings
from servers import MockServer
from worlds import make_echo, write_repo

from memgym_envs.sandbox import BACKENDS, probe
from memgym_envs.tracks.swe.generate import make_tasks

# Tests touch no engine but the one that was started for them.
os.environ["DOCKER_HOST"] = os.environ.get("MEMGYM_TEST_DOCKER", "unix:///nonexistent/docker.sock")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    may_skip = any(item.get_closest_marker(name) for name in ("gpu", "upstream"))
    if report.skipped and os.environ.get("CI") and not may_skip:
        report.outcome, report.longrepr = "failed", f"Skipped in CI: {report.longrepr}"
    return report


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
