import json
import random

import numpy as np
import pytest
from worlds import make_echo, say

from memgym_envs import rm
from memgym_envs.harness.labelling.evidence import label, rows_from_recording
from memgym_envs.memory_spaces.events import file_message
from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.rm.evaluation.breakdown import score_rows, summary
from memgym_envs.rm.evaluation.metrics import auroc, calibration_error, evaluate
from memgym_envs.rm.lite import training
from memgym_envs.rm.lite.scorer import SHIPPED
from memgym_envs.rm.rows import FOOLING
from memgym_envs.rm.training_set import TrainingSet
from memgym_envs.utils.json_files import FormatError
from memgym_envs.wrappers import RecordTrajectory, read_trajectories


@pytest.fixture(scope="module")
def rows(logs):
    return label([logs / "tau-bench-airline-gpt-4o.json"], drops=20, seed=1)


def pairs(rows, *extra):
    return [([*row.before, *extra], [*row.after, *extra]) for row in rows]


def test_retraining_beats_the_baselines_on_tasks_it_never_saw(rows, tmp_path):
    seen = [row for row in rows if int(row.task) < 20]
    train, calibration = ([r for r in seen if (int(r.task) % 4 == 0) == side] for side in (0, 1))
    model = training.train(TrainingSet(train, calibration))
    model.save(tmp_path / "lite.json")
    unseen = [row for row in rows if int(row.task) >= 20]
    report = evaluate(unseen, rm.load(tmp_path).score(pairs(unseen)))
    assert report["auroc"] >= 0.85
    assert report["auroc"] > max(report["baselines"].values())
    assert report["ece"] < 0.1


@pytest.mark.parametrize("role", ["system", "user"])
def test_on_real_logs_facts_raise_p_safe_and_junk_does_not(rows, role):
    lite = rm.load("lite")
    harmful = [row for row in rows if row.harmful][:150]
    plain = lite.score(pairs(harmful))

    def saving(text_for):
        notes = (file_message("notes.md", text_for(row)) | {"role": role} for row in harmful)
        return lite.score([pairs([row], note)[0] for row, note in zip(harmful, notes, strict=True)])

    junk = saving(lambda _: "Lorem ipsum QQ9999 on 1999-01-01, the user said. " * 30)
    needed = saving(lambda row: " ".join(sorted(row.needed)))
    everything = saving(lambda row: "\n".join(text_of(m) for m in row.before if m not in row.after))
    assert junk == pytest.approx(plain, abs=1e-9)
    assert (needed > plain).mean() > 0.95
    assert everything.min() > 0.95 > 0.7 > plain.mean()


def test_lite_is_small_and_takes_any_agents_messages():
    assert SHIPPED.stat().st_size < 2_000_000
    before = [
        {"role": "user", "content": [{"type": "text", "text": "Refund order W5544332."}]},
        {"role": "assistant", "content": None, "tool_calls": None},
        {"role": "assistant", "content": [{"type": "tool_use", "input": {"id": "W5544332"}}]},
        {"role": "user", "content": [{"type": "tool_result", "content": "ok"}]},
    ]
    lost, kept, nothing = rm.load("lite").score([(before, before[3:]), (before, before), ([], [])])
    assert 0 < lost < kept == nothing <= 1
    assert rm.load("lite").score([]).shape == (0,)
    with pytest.raises(TypeError, match="For one pair"):
        rm.load("lite").score((before, before))


def test_a_bad_scorer_names_the_cause(tmp_path):
    with pytest.raises(FormatError, match="no scorer 'heavy'"):
        rm.load("heavy")
    (tmp_path / "lite.json").write_text(
        json.dumps(json.loads(SHIPPED.read_text()) | {"weights": {"lexicon": [1]}})
    )
    with pytest.raises(FormatError, match="damaged"):
        rm.load(tmp_path)


def test_recordings_are_labelled_by_their_declared_facts(tmp_path):
    with RecordTrajectory(make_echo(), tmp_path) as env:
        env.reset(seed=0)
        say(env, "a", "look", "b", "c")
        code = env.unwrapped.track.code
    rows = list(rows_from_recording(read_trajectories(tmp_path)[0], 60, random.Random(0)))
    assert {row.harmful for row in rows} == {True, False}
    for row in rows:
        assert row.harmful == (code in repr(row.before) and code not in repr(row.after))


def test_calibration_error():
    harmful = np.array([0.0, 1.0] * 50)
    assert calibration_error(harmful, harmful) == 0
    assert calibration_error(np.full(100, 0.9), harmful, bins=1) == pytest.approx(0.4)


@pytest.mark.heavy
def test_auroc_is_scikit_learns_even_with_ties():
    from sklearn.metrics import roc_auc_score

    rng = np.random.default_rng(0)
    harmful = rng.integers(2, size=300).astype(float)
    risk = (harmful + rng.normal(size=300)).round()
    assert auroc(harmful, risk) == pytest.approx(roc_auc_score(harmful, risk))


def test_weights_of_the_first_version_are_refused(tmp_path):
    (tmp_path / "lite.json").write_text('{"format": "memgym-rm-lite", "version": 1}')
    with pytest.raises(FormatError, match=r"version 1 cannot be read\. Train it again"):
        rm.load(tmp_path)


def test_lite_sees_what_a_count_of_literals_misses(labelled):
    test = [row for row in rm.read_rows(labelled) if row.split == "test" and row.method in FOOLING]
    report = evaluate(test, rm.load("lite").score([row.pair for row in test]))
    assert report["auroc"] > max(report["baselines"]["lost_literals"], 0.5)  # on under twenty rows


def test_the_selection_rule_trusts_the_sure_and_the_familiar(labelled):
    rows, lite = [row for row in rm.read_rows(labelled) if row.split == "test"], rm.load("lite")
    found = summary(score_rows(rows, lite))
    assert 0.3 < found["coverage"] < 1
    assert found["covered_risk"] < found["risk"]
    foreign = [{"role": "user", "content": "Bitte storniere meine morgige Zugfahrt nach Hause."}]
    assert not lite.trusts([([*rows[0].after, *foreign], rows[0].after)], [0.999])[0]
