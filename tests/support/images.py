"""Small images and dataset rows, made on the test engine over tests/docker/images.sh's base."""

import difflib
import functools
import hashlib
import io
import tarfile

from worlds import SHOP

from memgym_envs.sandbox import engine

BASE = "memgym-test/base"
COMMIT = (
    "git init -q; git config user.name t; git config user.email t@t; git add -A; git commit -qm a"
)


def build(files, script="", folder="/testbed", base=BASE):
    """An image with these files in the folder, in which the script has run."""
    return _built(tuple(files.items()), script, folder, base)


@functools.cache
def _built(files, script, folder, base):
    api, packed = engine.api(), io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, text in files:
            member, data = tarfile.TarInfo(f"{folder}/{name}"), text.encode()
            member.size, member.mtime = len(data), 1_700_000_000
            archive.addfile(member, io.BytesIO(data))
    name = "memgym-test/" + hashlib.sha256(repr((files, script, folder)).encode()).hexdigest()[:12]
    offline = api.create_host_config(network_mode="none")
    command = ["bash", "-ec", f"cd {folder}; {script}"]
    container = api.create_container(base, command, host_config=offline)["Id"]
    api.put_archive(container, "/", packed.getvalue())
    api.start(container)
    assert api.wait(container)["StatusCode"] == 0, api.logs(container)
    api.commit(container, name)
    api.remove_container(container)
    return name


def diff(path, old, new):
    names = (f"a/{path}" if old else "/dev/null", f"b/{path}")
    lines = difflib.unified_diff(old.splitlines(True), new.splitlines(True), *names)
    return f"diff --git a/{path} b/{path}\n" + "new file mode 100644\n" * (not old) + "".join(lines)


FILES = {name.removeprefix("src/"): text for name, text in SHOP.items()}
SOUND = FILES["shop/prices.py"]
FAULTY = SOUND.replace("min(prices)", "max(prices)")
FIX = "sed -i 's/max(/min(/' shop/prices.py"
KEPT = ["tests/test_prices.py::test_total", "tests/test_prices.py::test_discounted"]
_TESTS = FILES["tests/test_prices.py"]
_OLD_TESTS = _TESTS.partition("\ndef test_cheapest")[0]
# The fix is in the history in every way that it has been found in published images.
_HISTORY = f"""{COMMIT}; git tag base; {FIX}; git commit -qam 'the secret fix'; git tag v2
git branch later; git reset -q --hard base; git init -q vendor; git -C vendor fetch -q .. later"""


def shop_row(**fields):
    """A row as SWE-bench and SWE-Gym have them. Its repository decides how it is tested."""
    files = FILES | {"shop/prices.py": FAULTY, "tests/test_prices.py": _OLD_TESTS}
    return {
        "instance_id": "Shop__shop-1",
        "repo": "pallets/flask",
        "version": "2.3",
        "base_commit": "base",
        "problem_statement": "cheapest() gives the dearest.",
        "patch": diff("shop/prices.py", FAULTY, SOUND),
        "test_patch": diff("tests/test_prices.py", _OLD_TESTS, _TESTS),
        "FAIL_TO_PASS": ["tests/test_prices.py::test_cheapest"],
        "PASS_TO_PASS": KEPT,
        "image": build(files, _HISTORY),
    } | fields


def smith_row(repo):
    return {
        "instance_id": f"{repo}.func_basic__1",
        "repo": f"swesmith/{repo}",
        "patch": diff("shop/prices.py", SOUND, FAULTY),
        "FAIL_TO_PASS": ["tests/test_prices.py::test_cheapest"],
        "PASS_TO_PASS": [*KEPT, "tests/test_stock.py::test_label"],
        "image_name": build(FILES, f"{COMMIT}; python3 -m compileall -q shop"),
    }
