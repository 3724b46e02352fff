"""A run's settings as they are stored, and how those of two runs differ."""

import json
import os
import re
from collections.abc import Mapping
from typing import Any

from memgym_envs.utils.credentials import redacted


def described(value: Any) -> Any:
    """For JSON: an argument that is no plain data, without the address that differs each run."""
    return (
        os.fspath(value)
        if isinstance(value, os.PathLike)
        else re.sub(r" at 0x\w+", "", repr(value))
    )


def as_stored(settings: Mapping[str, Any]) -> dict[str, Any]:
    """All settings pass through here on their way to a file or a message."""
    stored: dict[str, Any] = redacted(json.loads(json.dumps(settings, default=described)))
    return stored


def changes(earlier: Mapping[str, Any], settings: Mapping[str, Any]) -> str:
    """In words, or nothing. A setting that the earlier run did not know of is no change.

    The exception is the tracks' `revisions`, which were all 1 before they were stored.
    """
    earlier = as_stored(earlier)
    revisions = earlier.pop("revisions", {})
    revised = [
        f"the tasks of {env_id} were at revision {revisions.get(env_id, 1)} and are at {revision}"
        for env_id, revision in settings.get("revisions", {}).items()
        if revisions.get(env_id, 1) != revision and (env_id in revisions or not revisions)
    ]
    others = [
        f"{name} was {value!s:.200} and is {settings.get(name)!s:.200}"
        for name, value in earlier.items()
        if value != settings.get(name)
    ]
    return "; ".join(revised + others)
