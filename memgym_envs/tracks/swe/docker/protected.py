"""The files that decide how a dataset's repository is tested, which a patch may not change."""

import re
from collections.abc import Callable

from memgym_envs.tracks.swe.docker.instances import SweInstance
from memgym_envs.tracks.swe.docker.patches import paths_in
from memgym_envs.tracks.swe.docker.specs import supplied_by_grading

_MAX_PATH = 4096  # Linux's; a forged header may be far longer
_TESTING = re.compile(
    r"""
    # Folders of tests and of their helpers
      (^|/)(tests?|_?testing|__tests__|__mocks__|testdata)/ | ^spec/
    # Tests, their helpers, and scripts that run them
    | (^|/)(test_[^/]*|_?testing|pytest|runtests)\.py$ | _test\.\w+$ | \.(test|spec)\.\w+$
    | ^((bin|scripts|tools)/)?(run[-_]?)?tests?(\.\w+)?$
    # Settings of runners, and of the installation that comes before them
    | (^|/)(conftest\.py|\.?pytest\.(ini|toml)|tox\.ini|setup\.cfg|pyproject\.toml|package\.json)$
    | (^|/)((jest|vitest|karma)\.conf[^/]*|\.mocharc[^/]*|\.rspec|phpunit\.xml[^/]*)$
    | ^(setup|noxfile)\.py$
    # What Python and git load unasked, and what would take a runner's place
    | (^|/)((site|user)customize\b|\.git/|node_modules/) | \.(pth|pyc)$ | \.(egg|dist)-info/
    | ^(src/|lib/)?(_?pytest|pluggy|unittest|doctest)(?=/|\.py$)
    """,
    re.VERBOSE,
)


def _parts(path: str) -> set[str]:
    """The path up to each match. pytest's two packages count as one."""
    return {path[: m.end()].replace("_pytest", "pytest") for m in _TESTING.finditer(path)}


def set_aside(instance: SweInstance) -> Callable[[str], bool]:
    """Whether changes to a path are ignored. Where the reference fix works, any other may too."""
    supplied = supplied_by_grading(instance)
    mended = set().union(*map(_parts, paths_in(instance.patch)))
    return lambda path: supplied(path) or not _parts(path[:_MAX_PATH]) <= mended
