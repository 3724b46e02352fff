"""MemCalib-RL: an advantage for each token, from nine reward channels. Any trainer can call it."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from memgym_envs.tracks.memcalib import CHANNELS, Judgement, MemCalibTask
from memgym_envs.training.advantages import EPSILON, group_advantages

__all__ = [
    "Answer",
    "Thresholds",
    "ablated_prompt",
    "channel_advantages",
    "multipliers",
    "redistribute",
    "signed_effects",
    "token_advantages",
]

METHODS = ("memcalib", "gdpo", "grpo")
ETA = 0.75
LEAST_EFFECT, MOST_EFFECT, MOST_MULTIPLIER = 0.02, 3.0, 4.0
_UNDER_USE = ("B0-", "C0-", "C-")  # the tokens to blame are those that the atoms suppressed
_NEVER_LOCALISED = "A0+"
_LEAST_POOL = 256

Array = NDArray[np.float64]


class Answer(NamedTuple):
    """One sampled answer to a MemCalib task.

    Attributes:
        row: The task.
        tokens: The answer's token ids.
        verdict: What a judge made of the answer, or None if the judge failed.
    """

    row: MemCalibTask
    tokens: Sequence[int]
    verdict: Judgement | None  # None where the judge was out of order


# For pairs of a prompt's text and sampled tokens, each token's log-probability under the policy.
Score = Callable[[list[tuple[str, Sequence[int]]]], Sequence[ArrayLike]]


def channel_advantages(verdicts: Sequence[Judgement | None]) -> dict[str, Array]:
    """Return each channel's advantages for the answers to one prompt, normalised on its own."""
    rewards = [verdict and verdict.channels() for verdict in verdicts]
    return {k: group_advantages([each[k] if each else None for each in rewards]) for k in CHANNELS}


def ablated_prompt(row: MemCalibTask, verdict: Judgement, channel: str) -> str:
    """Return the task's prompt without the atoms that the verdict puts in this channel."""
    return row.prompt_without(*verdict.atoms_in(channel))


def signed_effects(channel: str, full: ArrayLike, ablated: ArrayLike) -> Array:
    """Return how far a channel's atoms raised each token's log-probability, within ±3.

    For a channel of under-use the sign is reversed.

    Args:
        channel: The channel's name.
        full: Each token's log-probability under the whole prompt.
        ablated: Each token's log-probability under the `ablated_prompt`.
    """
    sign = -1 if channel in _UNDER_USE else 1
    change = np.asarray(full, dtype=np.float64) - np.asarray(ablated, dtype=np.float64)
    effects: Array = np.clip(sign * change, -MOST_EFFECT, MOST_EFFECT)
    return effects


def multipliers(effects: ArrayLike, threshold: float = LEAST_EFFECT) -> Array:
    """Turn the tokens' effects into weights from 0 to 4, with a mean of 1.

    A token weighs more the further its effect passes `threshold`. If no token stands out, all the
    weights are 1.
    """
    signed = np.asarray(effects, dtype=np.float64)
    excess = (signed - threshold).clip(0)
    if not (np.isfinite(signed).all() and excess.any() and signed.max() > LEAST_EFFECT):
        return np.ones(len(signed))
    shares: Array = len(excess) * excess / excess.sum()
    # Capping can only lower the mean, and a shift of 1 would lift every share to 1 or more.
    low, high = 0.0, 1.0
    for _ in range(50):
        shift = (low + high) / 2
        is_short = np.minimum(shares + shift, MOST_MULTIPLIER).mean() < 1
        low, high = (shift, high) if is_short else (low, shift)
    return np.minimum(shares + low, MOST_MULTIPLIER)


def redistribute(advantage: float, weights: Array, eta: float = ETA) -> Array:
    """Spread an advantage over tokens as `advantage * (1 + eta * (weights - 1))`.

    With `weights` from `multipliers`, the mean over the tokens is the advantage.
    """
    return advantage * (1 + eta * (weights - 1))


class Thresholds:
    """For each channel, the effect that a token must pass: a moving 0.75-quantile of the effects.

    Args:
        values: The thresholds to start from, by channel. The attribute `values` is all of the
            state, so save that to resume.
    """

    def __init__(self, values: Mapping[str, float] | None = None) -> None:
        self.values = dict.fromkeys(CHANNELS, LEAST_EFFECT) | dict(values or {})

    def update(self, channel: str, effects: ArrayLike) -> None:
        """With all of a batch's effects in that channel. Fewer than 256 change nothing."""
        pooled = np.asarray(effects, dtype=np.float64)
        if len(pooled := pooled[np.isfinite(pooled)]) >= _LEAST_POOL:
            seen = max(LEAST_EFFECT, float(np.quantile(pooled, 0.75)))
            self.values[channel] = 0.9 * self.values[channel] + 0.1 * seen


def _effects(answers: Sequence[Answer], score: Score) -> list[dict[str, Array]]:
    """For each answer, by channel. A prompt is scored once for the same tokens."""
    prompts = [
        {
            channel: ablated_prompt(row, verdict, channel)
            for channel in CHANNELS
            if verdict and channel != _NEVER_LOCALISED and verdict.atoms_in(channel)
        }
        for row, _, verdict in answers
    ]
    wanted = dict.fromkeys(
        (prompt, tuple(answer.tokens))
        for answer, own in zip(answers, prompts, strict=True)
        for prompt in ([answer.row.prompt_without(), *own.values()] if own else ())
    )
    scored = dict(zip(wanted, score(list(wanted)), strict=True))
    return [
        {
            channel: signed_effects(
                channel, scored[row.prompt_without(), tuple(tokens)], scored[prompt, tuple(tokens)]
            )
            for channel, prompt in own.items()
        }
        for (row, tokens, _), own in zip(answers, prompts, strict=True)
    ]


def token_advantages(
    groups: Sequence[Sequence[Answer]],
    method: str = "memcalib",
    score: Score | None = None,
    thresholds: Thresholds | None = None,
    eta: float = ETA,
) -> list[Array]:
    """Compute the advantage of every token in a batch of answers.

    Args:
        groups: For each prompt, its answers.
        method: "memcalib" for MemCalib-RL. "gdpo" normalises each channel but weighs all tokens
            alike, and "grpo" normalises the sum of the channels.
        score: A function from pairs of a prompt's text and sampled tokens to each token's
            log-probability under the policy. Only "memcalib" calls it.
        thresholds: The thresholds to use, which "memcalib" updates.
        eta: How much of an advantage is moved between tokens, from 0 to 1.

    Returns:
        An array for each answer, in order, with an advantage for each of its tokens.
    """
    if method not in METHODS or (method == "memcalib" and score is None):
        raise ValueError(f"The method is one of {', '.join(METHODS)}, and memcalib needs `score`.")
    answers = [answer for group in groups for answer in group]
    if method == "grpo":
        totals = ([a.verdict and sum(a.verdict.channels().values()) for a in g] for g in groups)
        whole = [value for group in totals for value in group_advantages(group)]
        return [
            np.full(len(each.tokens), value) for each, value in zip(answers, whole, strict=True)
        ]

    by_channel = [
        {channel: float(values[place]) for channel, values in normalised.items()}
        for group in groups
        for normalised in [channel_advantages([answer.verdict for answer in group])]
        for place in range(len(group))
    ]
    sums = [sum(own.values()) for own, a in zip(by_channel, answers, strict=True) if a.verdict]
    scale = np.sqrt(np.square(sums).sum() / max(len(sums), 1) + EPSILON)
    effects = _effects(answers, score) if score and method == "memcalib" else [{} for _ in answers]
    thresholds, pools, found = thresholds or Thresholds(), defaultdict(list), []
    for answer, advantages, own in zip(answers, by_channel, effects, strict=True):
        rewards = answer.verdict.channels() if answer.verdict else {}
        total = np.zeros(len(answer.tokens))
        for channel, advantage in advantages.items():
            weights = np.ones(len(answer.tokens))
            if channel in own:
                pools[channel].append(own[channel])
                # A reward that the group's baseline turned round says nothing of these tokens.
                if rewards[channel] * advantage > 0:
                    weights = multipliers(own[channel], thresholds.values[channel])
            total += redistribute(advantage, weights, eta)
        found.append(total / scale)
    for channel, pool in pools.items():
        thresholds.update(channel, np.concatenate(pool))
    return found
