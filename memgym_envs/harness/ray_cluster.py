"""Work on a Ray cluster: jobs, environments that outlive their worker, and one shared scorer."""

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from memgym_envs import rm
from memgym_envs.rm.calibration import Array, Flags
from memgym_envs.rm.loading import chosen
from memgym_envs.rm.protocol import explained, trusted
from memgym_envs.rm.rows import MessageList, Pair, checked_pair
from memgym_envs.rm.serving.server import Batcher, about
from memgym_envs.utils.imports import require

RETRIES = 5  # after a worker's death. An exception is not retried
_WAITING_REQUESTS = 256


def connect(address: str) -> int:
    """Returns how many CPUs the cluster has. An earlier connection of this process is kept."""
    ray = require("ray", "ray")
    if not ray.is_initialized():
        options = {"include_dashboard": False} if address == "local" else {}
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise ConnectionError(
                f"No Ray cluster answers at {address!r}: {error}\n"
                "Start one with `ray start --head`, or use --ray local."
            ) from error
    return max(1, int(ray.cluster_resources().get("CPU", 1)))


def _result(reference: Any) -> Any:
    """A worker's exception is raised as it would have been here."""
    ray = require("ray", "ray")
    try:
        return ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    except ray.exceptions.RayError as error:
        raise WorkerLost(f"A Ray worker died: {error}") from error


class WorkerLost(RuntimeError):
    pass


def _apply(work: Callable[[Any], Any], item: Any) -> Any:
    return work(item)


def on_ray(work: Callable[[Any], Any], address: str, workers: int) -> Callable[[Any], Any]:
    """`work`, done on the cluster. More workers than CPUs share them, as those that wait can."""
    share = min(1, max(connect(address) * 1000 // workers, 1) / 1000)
    task = require("ray", "ray").remote(_apply).options(num_cpus=share, max_retries=RETRIES)
    return lambda item: _result(task.remote(work, item))


class _Host:
    def __init__(self, make: Callable[[], Any]) -> None:
        self._make, self._made = make, None

    def call(self, method: str, *arguments: Any) -> Any:
        if self._made is None:  # here, so that its exception reaches the caller
            self._made = self._make()
        return getattr(self._made, method)(*arguments)


class RemoteEnv:
    """An object on a worker. If that dies, it is made again and its calls are repeated.

    Those since the last `begin` must bring it to the same state, which their results have to show.
    """

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make, self._calls = make, list[tuple[tuple[Any, ...], Any]]()
        self._actor = self._new_actor()

    def _new_actor(self) -> Any:
        # It mostly waits for the policy, so it reserves no CPU.
        kind = require("ray", "ray").remote(_Host)
        return kind.options(num_cpus=0, scheduling_strategy="SPREAD").remote(self._make)

    def call(self, *call: Any) -> Any:
        if call[0] == "begin":
            self._calls.clear()
        for attempt in range(RETRIES):
            with contextlib.suppress(WorkerLost):
                if attempt and not self._revived():
                    break
                self._calls.append((call, _result(self._actor.call.remote(*call))))
                return self._calls[-1][1]
        raise WorkerLost("A Ray worker died, and its episode could not be played again.")

    def _revived(self) -> bool:
        self._actor = self._new_actor()
        return all(_result(self._actor.call.remote(*call)) == got for call, got in self._calls)

    def close(self) -> None:
        with contextlib.suppress(WorkerLost):
            _result(self._actor.call.remote("close"))
        require("ray", "ray").kill(self._actor)


class _Judge:
    def __init__(self, name: str, device: str) -> None:
        self._failure: Exception | None = None
        try:
            self._scorer = rm.load(name, device)
            self._batcher = Batcher(self._scorer)
        except Exception as error:  # Ray would report only that the actor died
            self._failure = error

    def about(self) -> dict[str, Any]:
        if self._failure:
            raise self._failure
        return about(self._scorer)

    def score(self, pairs: list[Pair]) -> list[float]:
        return self._batcher.score(pairs)

    def trusts(self, pairs: Sequence[Pair], p_safe: Sequence[float]) -> list[bool]:
        return trusted(self._scorer, pairs, p_safe)

    def explain(self, pair: Pair) -> rm.Explanation | None:
        return explained(self._scorer, pair)


class SharedScorer:
    """One actor, on a GPU if one is free, that scores the workers' requests together."""

    def __init__(self, name: str, device: str = "auto") -> None:
        ray = require("ray", "ray")
        options = {"max_restarts": RETRIES, "max_task_retries": RETRIES, "num_cpus": 0}
        options["num_gpus"] = int(device != "cpu" and ray.available_resources().get("GPU", 0) >= 1)
        kind = ray.remote(_Judge).options(max_concurrency=_WAITING_REQUESTS, **options)
        self.actor = kind.remote(name, device)
        told = _result(self.actor.about.remote())
        self.name, self.device = str(told["name"]), str(told["device"])

    def _ask(self, method: Any, *arguments: Any) -> Any:
        try:
            return _result(method.remote(*arguments))
        except WorkerLost as error:
            raise rm.ScorerError(f"The scorer {self.name} is gone. {error}") from error

    def score(self, pairs: Iterable[Pair]) -> Array:
        return np.array(self._ask(self.actor.score, list(map(checked_pair, pairs))))

    def trusts(self, pairs: Sequence[Pair], p_safe: Array) -> Flags:
        return np.array(self._ask(self.actor.trusts, pairs, list(p_safe)), dtype=bool)

    def explain(self, before: MessageList, after: MessageList) -> Any:
        return self._ask(self.actor.explain, checked_pair((before, after)))


@contextlib.contextmanager
def shared(scorer: Any, address: str | None, device: str = "auto") -> Iterator[Any]:
    """The scorer as workers should get it. Each can reach a server, and has its own `lite`, or
    its own `memrm` where the cluster has no GPU for one that they share."""
    scorer = chosen(scorer) if isinstance(scorer, str) else scorer
    if not (address and isinstance(scorer, str)) or scorer == "lite" or "://" in scorer:
        yield scorer
        return
    connect(address)
    if scorer == "memrm" and not require("ray", "ray").available_resources().get("GPU"):
        yield scorer
        return
    judge = SharedScorer(scorer, device)
    try:
        yield judge
    finally:
        require("ray", "ray").kill(judge.actor)
