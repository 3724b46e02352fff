"""MemCalib-RL's arithmetic."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from memgym_envs.tracks.memcalib import CHANNELS, Judgement, generate
from memgym_envs.training import group_advantages
from memgym_envs.training.memcalib import (
    Answer,
    Thresholds,
    ablated_prompt,
    channel_advantages,
    multipliers,
    redistribute,
    signed_effects,
    token_advantages,
)
from memgym_envs.training.memcalib_batches import MemCalibBatches
from memgym_envs.training.settings import TrainingSettings

ROW = generate("memcalib-train-0", "easy")
DELTAS = [0, 0.01, 3.5, 0.52, -0.4, 0]


def verdict(gold, judged):
    return Judgement(dict(enumerate(gold)), dict(enumerate(judged)))


def judged_as(**changes):
    """The first atom of each named gold level is misjudged."""
    firsts = {level: name for name, level in reversed(ROW.gold.items())}
    return Judgement(ROW.gold, ROW.gold | {firsts[gold]: level for gold, level in changes.items()})


def test_the_worked_example():
    mixed, right = verdict("AABC", "ABBA"), verdict("AABC", "AABC")
    rewards = {name: value for name, value in mixed.channels().items() if value}
    assert rewards == {"A0+": 0.5, "AB-": -0.5, "B+": 1, "C0-": -2}
    advantage = channel_advantages([mixed, right, right, right])["AB-"][0]
    assert advantage == pytest.approx(-1.732043, abs=1e-6)
    weights = multipliers(signed_effects("AB-", DELTAS, [0] * 6), 0.02)
    low = 0.227586
    assert weights == pytest.approx([low, low, 4, 1.089655, low, low], abs=1e-6)
    low = -0.728652
    expected = [low, low, -5.629139, -1.848508, low, low]
    assert redistribute(advantage, weights) == pytest.approx(expected, abs=2e-6)


@given(
    st.lists(st.floats(-5, 5), min_size=1, max_size=60),
    st.floats(0.02, 1),
    st.floats(-3, 3),
    st.floats(0, 1),
)
def test_redistribution_keeps_the_mean_and_the_sign(effects, threshold, advantage, eta):
    weights = multipliers(effects, threshold)
    assert weights.min() >= 0
    assert weights.max() <= 4
    spread = redistribute(advantage, weights, eta)
    assert spread.mean() == pytest.approx(advantage, abs=1e-9)
    assert (spread * advantage >= 0).all()


def test_under_use_blames_the_tokens_that_the_atoms_held_down():
    most = {k: int(multipliers(signed_effects(k, DELTAS, [0] * 6)).argmax()) for k in CHANNELS}
    assert {k for k, token in most.items() if token == 4} == {"B0-", "C0-", "C-"}
    assert set(most.values()) == {2, 4}
    assert multipliers([0.01, 0.0]).tolist() == multipliers([np.nan, 2.0]).tolist() == [1, 1]


def test_thresholds_move_only_on_enough_effects():
    thresholds = Thresholds()
    thresholds.update("B+", np.ones(255))
    thresholds.update("C+", np.linspace(0, 2, 257))
    thresholds.update("C-", -np.ones(300))
    moved = {name: value for name, value in thresholds.values.items() if abs(value - 0.02) > 1e-9}
    assert moved == pytest.approx({"C+": 0.9 * 0.02 + 0.1 * 1.5})


def test_ablation_takes_all_of_a_channels_atoms_and_no_other():
    prompt = ablated_prompt(ROW, judged_as(A="B"), "A0+")
    ignored = [atom for atom in ROW.memories if atom.u_star == "A"]
    assert [atom for atom in ROW.memories if atom.text not in prompt] == ignored[1:]
    assert len(ignored) > 2


def noisy_score(pairs):
    assert len(set(pairs)) == len(pairs)
    return [-np.random.default_rng(len(prompt)).random(len(ids)) for prompt, ids in pairs]


@given(
    st.lists(
        st.lists(st.none() | st.text("ABC", min_size=7, max_size=7), min_size=2, max_size=4),
        min_size=1,
        max_size=3,
    )
)
def test_each_answers_mean_advantage_is_gdpos(levels):
    def answer(place, judged):
        own = judged and Judgement(ROW.gold, dict(zip(ROW.gold, judged, strict=True)))
        return Answer(ROW, range(5 + place), own)

    groups = [[answer(*each) for each in enumerate(group)] for group in levels]
    ours, gdpo = token_advantages(groups, "memcalib", noisy_score), token_advantages(groups, "gdpo")
    assert [each.mean() for each in ours] == pytest.approx([e.mean() for e in gdpo], abs=1e-8)
    assert all(np.ptp(each) < 1e-12 for each in gdpo)
    flat = token_advantages(groups, "memcalib", noisy_score, eta=0)
    assert np.concatenate(flat) == pytest.approx(np.concatenate(gdpo))
    valid = [each[0] for each, judged in zip(gdpo, sum(levels, []), strict=True) if judged]  # noqa: RUF017
    assert not np.any(np.abs(valid) > 0.01) or np.mean(np.square(valid)) == pytest.approx(1, 1e-3)


def test_blame_falls_on_the_token_that_the_misused_atom_raised():
    wrong = judged_as(A="B")
    [culprit] = (atom.text for atom in ROW.memories if atom.atom_id in wrong.atoms_in("AB-"))

    def score(pairs):
        return [[-1, -1, -1 if culprit in prompt else -3, -1] for prompt, _ in pairs]

    group = [
        Answer(ROW, range(4), wrong),
        Answer(ROW, range(4), judged_as()),
        Answer(ROW, [0], None),
    ]
    blamed, praised, unjudged = token_advantages([group], "memcalib", score)
    assert blamed[2] < blamed[0] == blamed[1] == blamed[3] < 0 < praised.min() == praised.max()
    assert unjudged.tolist() == [0]


@pytest.mark.parametrize("method", ["gdpo", "grpo"])
def test_no_answer_escapes_its_advantage(method):
    source, right = MemCalibBatches(TrainingSettings()), ROW.reference_answer
    texts = [right, "", "<think>Cut off", right * 1000, right.replace(":", " is never")]
    group = [source.judged(ROW, [0], text)[0] for text in texts]
    best, *others = np.concatenate(token_advantages([group], method))
    assert best > others[3] > others[0] == others[1] == others[2] < 0


def test_grpo_normalises_the_sum_of_the_channels_once():
    verdicts = [judged_as(), judged_as(A="B"), judged_as(C="A")]
    found = token_advantages([[Answer(ROW, [0, 0], each) for each in verdicts]], "grpo")
    expected = group_advantages([sum(each.channels().values()) for each in verdicts])
    assert np.array(found) == pytest.approx(np.repeat(expected[:, None], 2, axis=1))
    with pytest.raises(ValueError, match="memcalib needs `score`"):
        token_advantages([], "memcalib")
