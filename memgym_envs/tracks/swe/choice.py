"""Which world the arguments ask for: a queue or one task, in the embedded sandbox or Docker."""

from typing import Any, cast

from memgym_envs.env import make_track
from memgym_envs.episode import whole_number
from memgym_envs.track import Track
from memgym_envs.tracks.swe.docker.instances import holds_instances
from memgym_envs.tracks.swe.docker.track import DockerSweTrack
from memgym_envs.tracks.swe.queue.docker import DockerWorkspaces
from memgym_envs.tracks.swe.queue.local import LocalWorkspaces
from memgym_envs.tracks.swe.queue.track import QueueTrack
from memgym_envs.tracks.swe.queue.workspaces import TicketWorkspaces
from memgym_envs.tracks.swe.track import SweTrack
from memgym_envs.utils.json_files import StrPath


def swe_track(
    split: str,
    tasks: StrPath | None = None,
    tickets: int | None = None,
    ticket_steps: int | None = None,
    difficulty: str | None = None,
    **options: Any,
) -> Track:
    on_docker, options = bool(tasks and holds_instances(tasks)), {"tasks": tasks, **options}
    shapes_queue = ticket_steps is not None or difficulty is not None
    # A published dataset's score is of single instances, so a queue of them must be asked for.
    is_single = on_docker and not shapes_queue
    if tickets is not None:
        is_single = whole_number("tickets", tickets, 1) == 1
    if is_single and shapes_queue:
        raise ValueError(
            "difficulty and ticket_steps shape a queue. Leave them out with tickets=1."
        )
    if is_single:
        return make_track(DockerSweTrack if on_docker else SweTrack, split, options)
    workspaces = make_track(DockerWorkspaces if on_docker else LocalWorkspaces, split, options)
    return QueueTrack(
        cast(TicketWorkspaces[Any], workspaces), difficulty or "standard", tickets, ticket_steps
    )
