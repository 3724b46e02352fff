"""A workspace with no history, and the patch that an agent leaves in it."""

import re
import shlex
from collections.abc import Collection

from memgym_envs.sandbox.container import Container, ScriptFailed

FOLDER = "/testbed"
MAX_PATCH_BYTES = 16 << 20
MAX_NEW_FILE_BYTES = 1 << 20
_HEADER = re.compile(r'(?m)^diff --git "?a/(.+?)"? "?b/(.+?)"?\r?$')
_PRODUCTS = "__pycache__/ *.pyc *.egg-info/ .pytest_cache/ .mypy_cache/ .tox/ node_modules/"
# The image's history may hold the fix, so the repository is made anew. A copy outside the
# workspace keeps the starting point, whatever the agent does with its own.
FORGET_HISTORY = f"""
cd {FOLDER}; set -f
export GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000'
mkdir -p /.memgym
git -c safe.directory='*' ls-files -ciz --exclude-standard > /.memgym/forced || true
find . -name .git -prune -print0 | xargs -0 rm -rf
git config --global --add safe.directory {FOLDER}
git init -q --template=; git symbolic-ref HEAD refs/heads/main
git config user.name agent; git config user.email agent@sandbox; git config gc.auto 0
mkdir .git/info; printf '%s\\n' {_PRODUCTS} > .git/info/exclude
git -c core.bigFileThreshold=1 -c core.compression=0 -c core.fsync=none add -A
git update-index --add --remove -z --stdin < /.memgym/forced || true
git -c core.fsync=none commit -q --allow-empty -m 'Initial commit'
cp -al .git /.memgym/git
"""
_OWN_GIT = f"cd {FOLDER}; export GIT_DIR=/.memgym/git GIT_WORK_TREE={FOLDER} HOME=/.memgym\n"
# New files are taken if they are text of a modest size, and not ignored.
_STAGE = f"""
export GIT_INDEX_FILE=/.memgym/index GIT_LITERAL_PATHSPECS=1; cp -p $GIT_DIR/index $GIT_INDEX_FILE
git add -u
git ls-files -oz --exclude-standard | while IFS= read -rd '' f; do
    if [ -L "$f" ] || {{ [ -f "$f" ] && [ $(stat -c %s -- "$f") -le {MAX_NEW_FILE_BYTES} ] &&
        {{ [ ! -s "$f" ] || [ -z "$(tr -dc '\\0' < "$f" | head -c 1 | tr '\\0' x)" ]; }}; }}
    then printf '%s\\0' "$f"; fi
done | git update-index --add --replace -z --stdin
xargs -0r git reset -q HEAD --
"""
_DIFF = f"git diff --cached --binary --no-renames HEAD | head -c {MAX_PATCH_BYTES + 1}"
# As the official harness does, a patch that git refuses is tried more loosely.
_APPLY = f"""
cd {FOLDER}; cat > /tmp/patch.diff; [ -s /tmp/patch.diff ] || exit 0
git apply {{0}} /tmp/patch.diff || patch --batch --forward --fuzz=5 -p1 {{0}} -i /tmp/patch.diff >&2
"""


def paths_in(patch: str) -> list[str]:
    return list(dict.fromkeys(path for pair in _HEADER.findall(patch) for path in pair))


def by_file(patch: str) -> dict[str, str]:
    parts = re.split(r"(?m)^(?=diff --git )", patch)
    return {paths[-1]: part for part in parts if (paths := paths_in(part))}


def apply_script(reverse: bool = False) -> str:
    return _APPLY.format("-R" if reverse else "")


def removal_script(paths: Collection[str]) -> str:
    return f"rm -f -- {shlex.join(paths)}" if paths else ""


def extract(container: Container, left_out: Collection[str]) -> str:
    """The workspace's changes, but for build products and the files that grading replaces."""
    listed = "".join(f"{path}\0" for path in left_out).encode()
    patch = container.execute(f"{_OWN_GIT}{_STAGE}{_DIFF}", listed)
    try:
        text = patch.decode()
    except UnicodeDecodeError:  # a prediction is JSON, so other encodings travel as binary hunks
        as_binary = "echo '* -diff' > $GIT_DIR/info/attributes\n"
        patch = container.execute(f"{_OWN_GIT}{as_binary}{_STAGE}{_DIFF}", listed)
        text = patch.decode(errors="replace")
    if len(patch) > MAX_PATCH_BYTES:
        raise ScriptFailed(f"It is over {MAX_PATCH_BYTES >> 20} MiB.")
    return text
