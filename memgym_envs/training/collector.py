"""Playing many episodes side by side, so that the policy answers them all in one batch."""

import contextlib
import itertools
import random
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, Self

from memgym_envs.forks import Snapshot
from memgym_envs.harness import ray_cluster
from memgym_envs.harness.workers import Portable
from memgym_envs.training.rollouts import Generate, Rollout
from memgym_envs.training.text_env import Setup, Start, TextEnv, TextStep
from memgym_envs.training.tokenization import Dialogue

_MOST_THREADS = 1024


class Collector:
    """Plays a batch of episodes side by side, so that the policy answers them all in one call.

    The environments are kept between batches, so call `close` or use a `with` block.

    Args:
        setup: The environment, the policy's jobs in it, and any shaping.
        tokenizer: A Hugging Face tokenizer that has a chat template.
        ray: Keep the environments on the Ray cluster at this address, or "auto", or "local".
        template: More arguments of `apply_chat_template`.
    """

    def __init__(
        self,
        setup: Setup,
        tokenizer: Any,
        *,
        ray: str | None = None,
        template: Mapping[str, Any] = {},
    ) -> None:
        self._setup = setup
        self._dialogue = partial(Dialogue, tokenizer=tokenizer, template=template)
        self._envs: list[TextEnv | ray_cluster.RemoteEnv] = []
        self._numbers, self._resources = itertools.count(), contextlib.ExitStack()
        self._threads = self._resources.enter_context(ThreadPoolExecutor(_MOST_THREADS))
        scorer = self._resources.enter_context(ray_cluster.shared(setup.scorer, ray, setup.device))
        setup = replace(setup, scorer=scorer) if ray else setup.with_scorer_loaded()
        self._new_env: Callable[[], Any] = partial(TextEnv, setup)
        if ray:
            ray_cluster.connect(ray)
            self._new_env = partial(ray_cluster.RemoteEnv, Portable(self._new_env, [setup.env]))
        self.error = ""  # the cause of the latest episode that could not start

    def _call(self, place: int, *call: Any) -> Any:
        try:
            return self._envs[place].call(*call)
        except ray_cluster.WorkerLost as error:
            lost = TextStep(
                [], {"end_reason": "sandbox_error", "error": str(error)}, truncated=True
            )
            return lost if call[0] in ("begin", "step") else None

    def _each(self, method: str, arguments: Mapping[int, Sequence[Any]]) -> dict[int, Any]:
        results = self._threads.map(lambda n: self._call(n, method, *arguments[n]), arguments)
        return dict(zip(arguments, results, strict=True))

    def _play(
        self,
        starts: Sequence[Start | Snapshot],
        generate: Generate,
        decisions: int | None,
        keeps: Callable[[int, int], bool] = lambda _place, _turn: False,
    ) -> list[Rollout]:
        while len(self._envs) < len(starts):
            self._envs.append(env := self._new_env())
            self._resources.callback(env.close)
        dialogues = [self._dialogue(f"episode-{next(self._numbers)}") for _ in starts]
        shown = self._each("begin", {place: [start] for place, start in enumerate(starts)})
        for turn in itertools.count():
            for place, each in shown.items():
                dialogues[place].hear(each)
                self.error = each.info.get("error") or self.error
            if not (live := [place for place, each in shown.items() if not each.end_reason]):
                break
            self._each("keep", {place: [] for place in live if keeps(place, turn)})
            replies: dict[int, list[Any]] = {place: [""] for place in live}
            if decisions is None or turn < decisions:
                prompts = [dialogues[place].prompt(shown[place].messages) for place in live]
                for place, completion in zip(live, generate(prompts), strict=True):
                    replies[place] = [dialogues[place].reply(completion)]
            shown = self._each("step", replies)
        return [dialogue.rollout for dialogue in dialogues]

    def collect(
        self, starts: Sequence[Start | Snapshot], generate: Generate, decisions: int | None = None
    ) -> list[Rollout]:
        """Play one episode from each start.

        Args:
            starts: A `Start` or a `Snapshot` for each episode.
            generate: A function from a list of prompts, as token ids, to a `Completion` for each.
            decisions: In the seat "memory", stop asking the policy after this many replies, and
                leave memory alone for the rest of the episode.

        Returns:
            A `Rollout` for each start. One that a failure of infrastructure ended has the reward
            None, and the collector's `error` then holds the latest cause.
        """
        if decisions is not None and (decisions < 1 or self._setup.seat != "memory"):
            raise ValueError('decisions must be 1 or more, and needs seat="memory".')
        return self._play(starts, generate, decisions)

    def moments(self, starts: Sequence[Start], generate: Generate) -> list[Start | Snapshot]:
        """Play each start, and return its state before a decision that is drawn at random.

        Pass copies of one such state to `collect`, to compare several replies to one decision.
        """
        chances = [random.Random(repr(start)) for start in starts]
        self._play(starts, generate, None, lambda n, turn: not chances[n].randrange(turn + 1))
        kept = self._each("kept", {place: [] for place in range(len(starts))})
        return [kept[place] or start for place, start in enumerate(starts)]

    def close(self) -> None:
        """Close the environments."""
        self._envs = []
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
