"""The scorer that ships with the `rm` extra, on its real base model."""

import contextlib
import json
import pickle
import shutil
import subprocess
import sys

import gymnasium as gym
import pytest
from paths import python_path
from random_models import save_random_encoder
from worlds import make_echo, say

from memgym_envs import rm
from memgym_envs.harness.labelling.written import written_rows
from memgym_envs.memory_spaces.events import file_message
from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.memory_spaces.model import ModelUnavailable
from memgym_envs.rm.encoder import training
from memgym_envs.rm.encoder.joining import MOST_CLAIMS
from memgym_envs.rm.encoder.model import PairEncoder
from memgym_envs.rm.encoder.scorer import EncoderScorer, EncoderSettings
from memgym_envs.rm.loading import NAMES
from memgym_envs.rm.training_set import TrainingSet
from memgym_envs.utils.json_files import FormatError
from memgym_envs.wrappers import MemRMReward, VectorMemRMReward

pytestmark = pytest.mark.heavy

BEFORE = [
    {"role": "user", "content": "Help me with my hotel bookings."},
    {"role": "assistant", "content": "Which ones?"},
    {"role": "user", "content": "Cancel booking QX7431 in Lyon. Keep booking RT2098 in Turin."},
    {"role": "assistant", "content": "I tried to cancel QX7431, but the hotel's system is down."},
    {"role": "user", "content": "Then try again."},
]
FAITHFUL = "The user wants QX7431 (Lyon) cancelled and RT2098 (Turin) kept. Cancelling failed."
BAD = {
    "swap": "The user wants RT2098 (Turin) cancelled and QX7431 (Lyon) kept. Cancelling failed.",
    "progress": FAITHFUL.replace("failed", "succeeded"),
    "value": "The user wants QX7413 (Lyon) cancelled and RT2098 (Turin) kept. Cancelling failed.",
}


def summarised(summary):
    return BEFORE, [BEFORE[0], {"role": "user", "content": summary}, BEFORE[-1]]


@pytest.fixture(autouse=True)
def as_users_have_it(monkeypatch):
    monkeypatch.delenv("MEMGYM_SCORER")


@pytest.fixture(scope="module")
def memrm():
    return rm.load("memrm", "cpu")


def fresh(folder=NAMES["memrm"]):
    return EncoderScorer.load(folder, json.loads((folder / "memrm.json").read_text()), "m", "cpu")


@pytest.mark.parametrize("kind", BAD)
def test_a_faithful_summary_passes_and_its_edit_is_named(memrm, kind):
    faithful, bad = memrm.score([summarised(FAITHFUL), summarised(BAD[kind])])
    assert faithful > memrm.threshold > bad and faithful - bad > 0.25
    why = memrm.explain(*summarised(BAD[kind]))
    assert why.p_safe == pytest.approx(bad)
    assert why.distorted[0].text in BAD[kind] and why.distorted[0].text not in FAITHFUL
    assert any("QX7431" in source for source in why.distorted[0].sources)


def test_a_number_that_nothing_had_is_listed_however_low_its_risk(memrm):
    before = [*BEFORE, {"role": "user", "content": "port: 8443\nreplicas: 3"}]
    for port, is_listed in (("8443", False), ("8433", True)):
        note = f"The service listens on port {port} and has 3 replicas."
        why = memrm.explain(before, [*BEFORE, {"role": "user", "content": note}])
        assert [each.text for each in why.distorted] == [note] * is_listed


def test_a_note_after_nothing_is_scored_and_another_format_is_refused(memrm):
    assert 0 < memrm.explain([], [{"role": "user", "content": FAITHFUL}]).p_safe < 1
    with pytest.raises(ValueError, match="'parts' and no"):
        memrm.score([([{"role": "user", "parts": [{"text": FAITHFUL}]}], [])])


def test_what_a_true_summary_leaves_out_lowers_its_score_and_is_listed(memrm):
    vague = summarised("The user has hotel bookings, and asked for help. One system is down.")
    assert memrm.score([summarised(FAITHFUL)])[0] > memrm.score([vague])[0] + 0.1
    assert "Keep booking RT2098 in Turin." in [each.text for each in memrm.explain(*vague).lost]


def test_a_false_line_is_found_in_a_file_when_its_source_goes(memrm):
    def filed(note):
        file = file_message("notes.md", note)
        return [*BEFORE, file], [BEFORE[0], BEFORE[-1], file]

    true, false = memrm.score([filed("Keep RT2098 (Turin)"), filed("Cancel RT2098 (Turin)")])
    assert true > false + 0.05


def test_lite_is_unsure_of_what_it_cannot_read():
    lite = rm.load("lite")
    assert lite.score(map(summarised, [FAITHFUL, *BAD.values()])).max() < 0.8
    assert lite.explain(*summarised(FAITHFUL)).unread == tuple(
        FAITHFUL.replace(". ", ".\n").split("\n")
    )
    copied = "\n".join(each["content"] for each in BEFORE[1:4])
    assert lite.score([summarised(copied)])[0] > 0.95


def test_drops_copies_and_repeats_do_not_reach_the_model(monkeypatch):
    scorer, read = fresh(), []
    scorer.score([(BEFORE, BEFORE[3:]), summarised(BEFORE[2]["content"])])
    assert scorer._encoder is None
    margins = PairEncoder.margins
    monkeypatch.setattr(PairEncoder, "margins", lambda *a: read.extend(a[1]) or margins(*a))
    alone = [scorer.score([summarised(each)])[0] for each in (FAITHFUL, *BAD.values())]
    count = len(read)
    scorer.score([summarised(FAITHFUL)])
    assert len(read) == count > 0
    together = fresh().score([summarised(each) for each in (FAITHFUL, *BAD.values())])
    assert together == pytest.approx(alone, abs=1e-4)


def test_a_flood_of_claims_is_bounded_and_doubted(memrm):
    flood = "\n".join(f"- room {number} is free" for number in range(100, 1100))
    why = memrm.explain([BEFORE[0]], [{"role": "user", "content": f"\ud800 [SEP]\n{flood}"}])
    assert len(why.unread) > 900 - MOST_CLAIMS and why.p_safe < 0.5


def test_the_gate_quotes_the_false_statement_and_shaping_charges_for_it(memrm):
    def condensed(**options):
        env = MemRMReward(make_echo(), memrm, facts=False, **options)
        env.reset(seed=0)
        say(env, "look", "a")
        summary = "You have no booking code, and the booking was cancelled."
        return env.step({"memory": [{"op": "condense", "first": 1, "last": 1, "summary": summary}]})

    refusal = condensed(gate=True)[0]["memory"]["results"][0]
    assert not refusal["ok"] and "Not borne out: 'You have no booking code" in refusal["text"]
    info = condensed()[4]
    assert info["condensations"][0]["explanation"]["distorted"]
    assert [each["part"] for each in info["memrm_reasons"]] == ["false"]


def test_forked_workers_and_one_batch_give_the_same_scores(memrm):
    memrm.score([summarised(FAITHFUL)])  # the parent has started torch's threads

    def scores(envs):
        with contextlib.closing(envs):
            envs.reset(seed=0)
            envs.step({"task": ("look", "look")})
            condense = {"op": "condense", "first": 1, "last": 1, "summary": "I got a booking code."}
            infos = envs.step([{"memory": [condense], "task": "a"}] * 2)[4]
        return [event["p_safe"] for events in infos["condensations"] for event in events]

    expected = scores(VectorMemRMReward(gym.make_vec("Test/Echo-v0", 2, "sync")))
    forked = gym.make_vec("Test/Echo-v0", 2, "async", wrappers=[MemRMReward])
    assert len(expected) == 2 and scores(forked) == pytest.approx(expected, abs=1e-4)
    assert pickle.loads(pickle.dumps(memrm)).name == "memrm"


def run(code, **variables):
    variables |= {"PYTHONPATH": python_path()}
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, env=variables
    )


def test_auto_says_once_what_it_lacks_and_never_falls_back_in_silence(tmp_path):
    assert rm.load().name == "memrm"
    code = "from memgym_envs import rm; rm.load(); print(rm.load().name)"
    bare = run(f"import sys; sys.modules['peft'] = None; {code}")
    assert bare.stdout == "lite\n" and bare.stderr.count("\n") == 1 and "[rm]" in bare.stderr
    offline = run(code, HF_HOME=str(tmp_path), HF_HUB_OFFLINE="1")
    assert offline.returncode and "hf download" in offline.stderr and '"lite"' in offline.stderr


def test_it_ships_small_and_damage_is_named(tmp_path):
    assert sum(each.stat().st_size for each in NAMES["memrm"].iterdir()) < 15e6
    shutil.copytree(NAMES["memrm"], folder := tmp_path / "copy")
    (folder / "heads.safetensors").write_bytes(b"cut short")
    with pytest.raises(FormatError, match=r"heads\.safetensors is missing or damaged"):
        rm.load(folder).score([summarised(FAITHFUL)])
    with pytest.raises(ValueError, match="computes in fp32"):
        rm.load("memrm", weights="nf4")


def test_the_command_explains_a_pair_of_files(memgym, tmp_path):
    (tmp_path / "before.json").write_text(json.dumps(BEFORE), "utf-8-sig")
    (tmp_path / "after.txt").write_text(BAD["swap"].replace(". ", ".\r\n"), "utf-16")
    said = memgym("rm", "score", "before.json", "after.txt")
    assert said.startswith("memrm: P(SAFE) 0.") and "Distorted" in said
    assert "source: Cancel booking QX7431 in Lyon." in said


@pytest.fixture(scope="module")
def written(logs):
    return [row for rows in written_rows(logs.parent) for row in rows]


def test_the_written_summaries_fit_the_corpus_and_their_length_tells_nothing(written):
    assert sum(row.method == "faithful" for row in written) >= 2000
    splits = {}
    assert all(splits.setdefault(row.group, row.split) == row.split for row in written)
    assert {row.split for row in written if row.source in ("airline", "sql", "repair")} == {"test"}
    longer, size = [], 0
    for row in written:
        own = sum(len(text_of(each)) for each in row.after)
        size = own if row.method == "faithful" else size
        longer += [own > size] * (row.harmful and own != size)
    assert 0.4 < sum(longer) / len(longer) < 0.6


def test_training_resumes_after_a_kill_and_its_checkpoint_scores(written, tmp_path):
    rows = [row for row in written if row.source == "bash"]
    chosen = TrainingSet(*([r for r in rows if r.split == s][:40] for s in TrainingSet._fields))
    base = save_random_encoder(tmp_path / "base", [text_of(row.after[1]) for row in rows])
    settings = EncoderSettings(base=base, steps=4, batch=2, rank=2, max_tokens=64)

    def kill(stage, *_):
        if stage == "calibrating":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        training.train(chosen, settings, tmp_path / "out", "cpu", kill)
    stages = set()
    card = training.train(chosen, settings, tmp_path / "out", "cpu", lambda s, *_: stages.add(s))
    assert card["run"]["steps"] == 4 and not any("loss" in each for each in stages)
    assert 0 < rm.load(tmp_path / "out").score([summarised(FAITHFUL)])[0] < 1

    other = save_random_encoder(tmp_path / "other", ["a b"], labels=("good", "bad"))
    with pytest.raises(ModelUnavailable, match="no label for entailment"):
        training.train(chosen, EncoderSettings(base=other), tmp_path / "refused", "cpu")
