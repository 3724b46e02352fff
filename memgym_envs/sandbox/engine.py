"""The Docker engine: reaching it, pulling images, and removing what MemGym made there."""

import contextlib
import functools
import os
import subprocess
import sys
import threading
import time
import uuid
import weakref
from collections.abc import Iterator
from typing import Any

from memgym_envs.sandbox.shell import SandboxError
from memgym_envs.utils.imports import require

LABEL = "memgym.owner"
_pulling = threading.Lock()


@contextlib.contextmanager
def engine_errors() -> Iterator[None]:
    try:
        yield
    except (require("docker", "docker").errors.DockerException, OSError) as error:
        raise SandboxError(f"Docker failed: {getattr(error, 'explanation', error)}") from error


def api() -> Any:
    """The low-level client for the engine that DOCKER_HOST names."""
    return _connected(os.getpid(), os.environ.get("DOCKER_HOST"))


@functools.cache
def _connected(_process: int, host: str | None) -> Any:
    docker = require("docker", "docker")
    try:
        return docker.from_env(timeout=600, max_pool_size=64).api
    except docker.errors.DockerException as error:
        raise SandboxError(
            f"No Docker engine answers at {host or 'the default socket'}. Start one, check that "
            "you may use it (the docker group), or set DOCKER_HOST."
        ) from error


def image_id(name: str) -> str | None:
    with engine_errors(), contextlib.suppress(require("docker", "docker").errors.NotFound):
        return str(api().inspect_image(name)["Id"])
    return None


def ensure_image(name: str) -> str:
    """Its id. A missing one is pulled, with a line every few seconds on how far that is."""
    docker = require("docker", "docker")
    if found := image_id(name):
        return found
    if name.startswith("sha256:"):
        raise SandboxError("The snapshot's image is gone: its environment has been closed.")
    with _pulling:  # workers often want the same image at once
        try:
            _pull(name)
        except (docker.errors.DockerException, OSError) as error:
            raise SandboxError(
                f"Cannot pull {name}: {getattr(error, 'explanation', error)}\nCheck the network "
                "and `docker login`, or name another image with image=."
            ) from error
    return image_id(name) or name


def _pull(name: str) -> None:
    print(f"Pulling {name}", file=sys.stderr, flush=True)
    layers: dict[str, tuple[int, int]] = {}
    shown = time.monotonic()
    for event in api().pull(name, stream=True, decode=True):
        if "error" in event:
            raise OSError(event["error"])
        if event.get("status") == "Downloading":
            detail = event.get("progressDetail", {})
            layers[event["id"]] = detail.get("current", 0), detail.get("total", 0)
        if time.monotonic() > shown + 3 or event.get("status", "").startswith("Status:"):
            done, total = (sum(each[side] for each in layers.values()) >> 20 for side in (0, 1))
            print(f"  {done} of {total} MiB. {event.get('status')}", file=sys.stderr, flush=True)
            shown = time.monotonic()


def remove_images(owner: str | None = None) -> tuple[int, int]:
    """Remove snapshot images, newest first. Returns how many went, and how many are in use."""
    label = f"{LABEL}={owner}" if owner else LABEL
    removed = 0
    while True:
        # One that somebody has tagged, or built their own on, is theirs.
        found = api().images(all=True, filters={"label": label})
        images = [each for each in found if not {*(each["RepoTags"] or ())} - {"<none>:<none>"}]
        before = removed
        for image in images:
            with contextlib.suppress(require("docker", "docker").errors.APIError):
                api().remove_image(image["Id"], noprune=True)
                removed += 1
        if removed == before:
            return removed, len(images)


def written_bytes(container: str) -> int:
    """The size of the files that it has added to its image, or changed there."""
    with engine_errors():
        found = api().containers(size=True, filters={"id": container})
    return sum(each.get("SizeRw") or 0 for each in found)


def remove_container(container: str) -> None:
    """Returns once it is gone, also where the engine was removing it already."""
    errors = require("docker", "docker").errors
    with contextlib.suppress(errors.NotFound):
        try:
            api().remove_container(container, v=True, force=True)
        except errors.APIError as error:
            if error.status_code != 409:
                raise
            for _ in range(600):
                api().inspect_container(container)
                time.sleep(0.05)


def clean() -> tuple[int, int]:
    """Remove every container and snapshot image that has MemGym's label, and count each."""
    with engine_errors():
        containers = api().containers(all=True, filters={"label": LABEL})
        for container in containers:
            remove_container(container["Id"])
        return len(containers), remove_images()[0]


class Images:
    """Makes images, which go at `close()` or when this process ends in any way."""

    def __init__(self) -> None:
        self._owner = uuid.uuid4().hex
        # A shell does the waiting, since it takes next to no memory.
        command = ["/bin/sh", "-c", 'read _; exec "$0" -m "$1" "$2"']
        command += [sys.executable, __name__, self._owner]
        variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        janitor = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=variables,
            start_new_session=True,  # so that Ctrl-C does not reach it
        )
        self.close = weakref.finalize(self, _dismiss, janitor, self._owner, os.getpid())

    def commit(self, container: str) -> str:
        with engine_errors():
            return str(api().commit(container, conf={"Labels": {LABEL: self._owner}})["Id"])

    def discard(self, image: str) -> None:
        """Early, if nothing uses it."""
        with contextlib.suppress(SandboxError), engine_errors():
            api().remove_image(image, noprune=True)


def _dismiss(janitor: "subprocess.Popen[bytes]", owner: str, process: int) -> None:
    if os.getpid() != process:  # a forked child must not remove its parent's images
        return
    with contextlib.suppress(SandboxError), engine_errors():
        if not remove_images(owner)[1]:
            janitor.kill()
            janitor.wait()
    assert janitor.stdin
    janitor.stdin.close()


def _tidy_after(owner: str) -> None:
    """The janitor's work once its owner has gone. Forks may still be using the images."""
    for _ in range(3):  # a commit may still have been under way
        while remove_images(owner)[1]:
            time.sleep(1)
        time.sleep(2)


if __name__ == "__main__":
    _tidy_after(sys.argv[1])
