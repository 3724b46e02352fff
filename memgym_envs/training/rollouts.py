"""An episode as the tokens that were sampled, and as the append-only pieces of a trainer."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from memgym_envs.memory_spaces.protocols import INFRASTRUCTURE_ENDINGS, Info

Tokens = Sequence[int]


class Completion(NamedTuple):
    """What a policy sampled for one prompt.

    Attributes:
        ids: The token ids as sampled. Without an end-of-turn token, the reply counts as cut off.
        logprobs: The log-probability of each token.
    """

    ids: Tokens
    logprobs: Sequence[float] | None = None


# From prompts to one completion for each.
Generate = Callable[[list[list[int]]], Sequence[Completion]]


class Sample(NamedTuple):
    """One action, with the exact context that produced it.

    Attributes:
        prompt_ids: The token ids of the prompt.
        completion_ids: The token ids that the policy sampled.
        logprobs: The log-probability of each sampled token.
        reward: The reward for this step, including any shaping.
    """

    prompt_ids: Tokens
    completion_ids: Tokens
    logprobs: Sequence[float] | None = None
    reward: float = 0.0


@dataclass
class Rollout:
    """One episode, as a policy played it. `segments` turns it into sequences to train on.

    Attributes:
        episode_id: A name for the episode, which its segments share.
        samples: A `Sample` for each action.
        end_reason: How the episode ended.
        task_reward: The return without shaping.
    """

    episode_id: str
    samples: list[Sample] = field(default_factory=list)
    end_reason: str | None = None
    task_reward: float = 0.0  # without shaping
    first_step: int = 1  # later where it starts from a snapshot
    # Of each step, with the place of the sample that it followed.
    infos: list[tuple[int, Info]] = field(default_factory=list, compare=False, repr=False)

    @property
    def reward(self) -> float | None:
        """The return with shaping, or None if a failure of infrastructure ended the episode."""
        if self.end_reason in INFRASTRUCTURE_ENDINGS:
            return None
        return math.fsum(sample.reward for sample in self.samples)


@dataclass
class Segment:
    """A stretch of an episode in which the context only grew, as one sequence to train on.

    Attributes:
        episode_id: The episode that it belongs to.
        reward: The return of the whole episode, as in `Rollout.reward`.
        prompt_ids: The prompt of the first action.
        completion_ids: All that follows that prompt: the policy's tokens and the world's answers.
        loss_mask: For each of `completion_ids`, 1 if the policy sampled it, and otherwise 0.
        logprobs: For each of `completion_ids`, its log-probability. It is 0 for the world's tokens,
            and NaN where the sampler gave none.
        is_last: Whether this is the episode's last segment.
    """

    episode_id: str
    reward: float | None
    prompt_ids: list[int]
    completion_ids: list[int] = field(default_factory=list)
    loss_mask: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    is_last: bool = False


def segments(rollout: Rollout, most_tokens: int | None = None) -> list[Segment]:
    """Split an episode into sequences in which each action follows the exact prompt that it had.

    A new segment starts wherever a prompt does not continue the last prompt and its completion.

    Args:
        rollout: The episode.
        most_tokens: Also start a new segment where `completion_ids` would grow beyond this length.

    Raises:
        ValueError: A sample has no prompt, has the wrong number of log-probabilities, or has more
            than `most_tokens` sampled tokens. No action is ever cut.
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
