"""The follower for a dataset's instances. It knows the patch, but edits only what it can see."""

import re
import shlex
from typing import Any

from memgym_envs.agents.swe import SweFollower
from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.memory_spaces.protocols import Observation, Reasoner
from memgym_envs.tracks.swe.docker.patches import FOLDER, by_file
from memgym_envs.tracks.swe.docker.track import DockerSweTrack
from memgym_envs.tracks.swe.output import normalise

_HUNK = re.compile(r"(?ms)^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@[^\n]*\n(.*?)(?=^@@ |\Z)")


class PatchFollower:
    """File by file: reads each place that the patch changes, and edits once all are in sight."""

    name = "follower"

    def __init__(self, track: DockerSweTrack) -> None:
        self._track = track

    def __call__(self, obs: Observation) -> str:
        messages = obs["messages"]
        instance = self._track.tasks[messages[1]["content"].split("\n")[1].removeprefix("Task ")]
        seen = "\n".join(text_of(each) for each in messages[2:] if each["role"] != "assistant")
        files = list(by_file(instance.patch).items())
        done = max(
            (n for n, (path, _) in enumerate(files, 1) if f"\nEdited {path}." in seen), default=0
        )
        if done == len(files):
            return "submit"
        path, patch = files[done]
        reverse = instance.is_smith
        for hunk in _HUNK.finditer(patch):
            first, length = hunk.group(3, 4) if reverse else hunk.group(1, 2)
            old = (line[1:] for line in hunk[5].split("\n") if line[:1] in (" ", "-+"[reverse]))
            if normalise(max(old, key=len, default="")).strip() not in seen:
                last = int(first) + int(length or 1) - 1
                return f"sed -n {first},{last}p {shlex.quote(f'{FOLDER}/{path}')}"
        edit = f"git -C {FOLDER} apply{' -R' * reverse} 2>/dev/null"
        return f"printf %s {shlex.quote(patch)} | {edit}; echo {shlex.quote(f'Edited {path}.')}"


def follower(track: Any) -> Reasoner:
    return PatchFollower(track) if isinstance(track, DockerSweTrack) else SweFollower(track)
