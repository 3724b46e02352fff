"""Which world `tasks` asks for: the embedded sandbox, or Docker."""

from typing import Any

from memgym_envs.env import make_track
from memgym_envs.track import Track
from memgym_envs.tracks.swe.docker.instances import holds_instances
from memgym_envs.tracks.swe.docker.track import DockerSweTrack
from memgym_envs.tracks.swe.track import SweTrack
from memgym_envs.utils.json_files import StrPath


def swe_track(split: str, tasks: StrPath | None = None, **options: Any) -> Track:
    kind = DockerSweTrack if tasks and holds_instances(tasks) else SweTrack
    return make_track(kind, split, {"tasks": tasks, **options})
