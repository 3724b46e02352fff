"""A workspace with no history, and the patch that an agent leaves in it."""

import os
import re
import shlex
from collections.abc import Callable, Collection

from memgym_envs.sandbox.container import Container, ScriptFailed

FOLDER = "/testbed"
MAX_PATCH_BYTES = 16 << 20
NEW_FILE_BYTES = (1 << 20, 1 << 15, -1)  # the most, lowered while the patch is too large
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
_STAGE = """
export GIT_INDEX_FILE=/.memgym/index; cp -p $GIT_DIR/index $GIT_INDEX_FILE
git add -u
git ls-files -oz --exclude-standard | while IFS= read -rd '' f; do
    if [ -L "$f" ] || { [ -f "$f" ] && [ $(stat -c %s -- "$f") -le $most ] &&
        { [ ! -s "$f" ] || [ -z "$(tr -dc '\\0' < "$f" | head -c 1 | tr '\\0' x)" ]; }; }
    then printf '%s\\0' "$f"; fi
done | git update-index --add --replace -z --stdin
"""
_DIFF = f"git diff --cached --binary --no-renames HEAD | head -c {MAX_PATCH_BYTES + 1}"
# As the official harness does, a patch that git refuses is tried more loosely.
_APPLY = f"""
cd {FOLDER}; cat > /tmp/patch.diff
[ ! -s /tmp/patch.diff ] || git apply {{0}} /tmp/patch.diff ||
    patch --batch --forward --no-backup-if-mismatch --fuzz=5 -p1 {{0}} -i /tmp/patch.diff >&2
rm /tmp/patch.diff
"""
_LIST = f"find {FOLDER}/ ! -type d -printf '%C@ %i %P\\0'"


def paths_in(patch: str) -> list[str]:
    return list(dict.fromkeys(path for pair in _HEADER.findall(patch) for path in pair))


def _parts(patch: str) -> list[str]:
    return re.split(r"(?m)^(?=diff --git )", patch)


def by_file(patch: str) -> dict[str, str]:
    """By each file's path afterwards."""
    return {paths[-1]: part for part in _parts(patch) if (paths := paths_in(part))}


def without(patch: str, unwanted: Callable[[str], bool]) -> str:
    return "".join(part for part in _parts(patch) if not any(map(unwanted, paths_in(part))))


def apply_script(reverse: bool = False) -> str:
    return _APPLY.format("-R" if reverse else "")


def apply(container: Container, patch: str, reverse: bool) -> set[str]:
    """The paths that it changed, which its headers need not tell truly."""
    if not patch:
        return set()
    script = f"{{ {_LIST}\n{{ {apply_script(reverse)} }} >&2\n{_LIST}; }} > /tmp/listing\n"
    script += "LC_ALL=C sort -z /tmp/listing | uniq -zu; rm /tmp/listing"
    listing = container.execute(script, patch.encode(errors="replace"))
    return {os.fsdecode(entry.split(b" ", 2)[2]) for entry in listing.split(b"\0") if entry}


def removal_script(paths: Collection[str]) -> str:
    return f"rm -f -- {shlex.join(paths)}" if paths else ""


def extract(container: Container) -> str:
    """The workspace's changes, but for build products."""
    for most in NEW_FILE_BYTES:
        script = f"{_OWN_GIT}most={most}{_STAGE}{_DIFF}"
        if len(patch := container.execute(script)) > MAX_PATCH_BYTES:
            continue
        try:
            return patch.decode()
        except UnicodeDecodeError:  # a prediction is JSON, so other encodings go as binary hunks
            patch = container.execute(f"echo '* -diff' > /.memgym/git/info/attributes\n{script}")
            return patch.decode(errors="replace")
    raise ScriptFailed(f"Its changes to existing files are over {MAX_PATCH_BYTES >> 20} MiB.")
