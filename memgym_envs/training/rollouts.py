"""An episode as the tokens that were sampled, and as the append-only pieces of a trainer."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from memgym_envs.memory_spaces.protocols import INFRASTRUCTURE_ENDINGS, Info

Tokens = Sequence[int]


class Completion(NamedTuple):
    """The tokens that a policy sampled for one prompt, and the log-probability of each."""

    ids: Tokens  # as sampled. Without an end-of-turn token, the reply counts as cut off
    logprobs: Sequence[float] | None = None


# From prompts to one completion for each.
Generate = Callable[[list[list[int]]], Sequence[Completion]]


class Sample(NamedTuple):
    """One action, with the exact context that produced it."""

    prompt_ids: Tokens
    completion_ids: Tokens
    logprobs: Sequence[float] | None = None
    reward: float = 0.0  # of its step, with any shaping


@dataclass
class Rollout:
    """One episode as a `Sample` for each action. `segments` turns it into sequences to train on."""

    episode_id: str
    samples: list[Sample] = field(default_factory=list)
    end_reason: str | None = None
    task_reward: float = 0.0  # without shaping
    first_step: int = 1  # later where it starts from a snapshot
    # Of each step, with the place of the sample that it followed.
    infos: list[tuple[int, Info]] = field(default_factory=list, compare=False, repr=False)

    @property
    def reward(self) -> float | None:
        """The return, shaping included. None for an episode that infrastructure ended."""
        if self.end_reason in INFRASTRUCTURE_ENDINGS:
            return None
        return math.fsum(sample.reward for sample in self.samples)


@dataclass
class Segment:
    """A stretch of an episode in which the context only grew, as one sequence to train on.

    `loss_mask` and `logprobs` run along `completion_ids`, and are 0 where the world spoke.
    """

    episode_id: str
    reward: float | None  # of the whole episode
    prompt_ids: list[int]
    completion_ids: list[int] = field(default_factory=list)
    loss_mask: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)  # NaN where the sampler gave none
    is_last: bool = False


def segments(rollout: Rollout, most_tokens: int | None = None) -> list[Segment]:
    """A new one starts wherever a prompt does not go on from the last prompt and its completion.

    One also starts where `completion_ids` would pass `most_tokens`. No action is ever cut.
    """
    found: list[Segment] = []
    so_far: list[int] = []
    reward, limit = rollout.reward, math.inf if most_tokens is None else most_tokens
    for sample in rollout.samples:
        prompt, action = list(sample.prompt_ids), list(sample.completion_ids)
        logprobs = [math.nan] * len(action) if sample.logprobs is None else sample.logprobs
        if not prompt or len(logprobs) != len(action) or len(action) > limit:
            raise ValueError(
                f"A sample of {rollout.episode_id} has {len(prompt)} prompt tokens, {len(action)} "
                f"sampled ones and {len(logprobs)} log-probabilities. It needs a prompt, one for "
                f"each sampled token, and at most {limit} of those."
            )
        if not action:
            continue
        goes_on = found and prompt[: len(so_far)] == so_far
        if not goes_on or len(prompt) + len(action) - len(found[-1].prompt_ids) > limit:
            found.append(Segment(rollout.episode_id, reward, prompt))
            so_far = prompt
        shown, segment = prompt[len(so_far) :], found[-1]
        segment.completion_ids += shown + action
        segment.loss_mask += [0] * len(shown) + [1] * len(action)
        segment.logprobs += [0.0] * len(shown) + list(logprobs)
        so_far = prompt + action
    for segment in found[-1:]:
        segment.is_last = True
    return found
