"""The processes of `accelerate launch`. The first leads: it plays the episodes and owns the files.

Without a launcher there is one process, and nothing here imports torch.
"""

import contextlib
import os
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, TypeVar

from memgym_envs.rm.lm.backbone import choose_device
from memgym_envs.utils.imports import require

Value = TypeVar("Value")
# The others wait while the first steps its environments, and grading in Docker is slow.
_LONGEST_WAIT = timedelta(hours=6)


def count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "LOCAL_RANK" in os.environ else 1


def is_first() -> bool:
    return count() == 1 or os.environ["RANK"] == "0"


@contextlib.contextmanager
def joined(device: str) -> Iterator[str]:
    """Gives this process's own device."""
    if count() == 1:
        yield device
        return
    if ":" in device:
        raise ValueError(
            f"All {count()} processes would share {device}. Leave out --device, and choose the "
            "cards with accelerate's --gpu_ids."
        )
    on_cpu = choose_device(device) == "cpu"
    yield str(require("accelerate", "train").PartialState(on_cpu, timeout=_LONGEST_WAIT).device)
    require("torch.distributed", "train").destroy_process_group()


def from_first(value: Any = None) -> Any:
    """What the first process gives. Every process must call it."""
    held = [value]
    if count() > 1:
        require("torch.distributed", "train").broadcast_object_list(held)
    return held[0]


def from_each(value: Value) -> list[Value]:
    """What the processes give, in their order. Every process must call it."""
    found = [value] * count()
    if count() > 1:
        require("torch.distributed", "train").all_gather_object(found, value)
    return found
