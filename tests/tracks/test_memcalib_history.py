"""MemCalib's difficulties, and above all the default: choices that are dated, and a diary."""

import json
from collections import Counter

import gymnasium as gym
import pytest
from worlds import play_task

from memgym_envs.agents.memcalib import MemCalibReader, UseEverything, UseNothing
from memgym_envs.tracks.memcalib import generate, judge_exactly
from memgym_envs.tracks.memcalib.exact import read_task
from memgym_envs.tracks.memcalib.history import TAKEN_BACK, read_history

ENV = "MemGym/MemCalib-v0"
IDS = [f"memcalib-{split}-{number}" for split in ("train", "test") for number in range(9)]
# The flood is on 1 September and the election on the 15th. Hana is treasurer from the 10th to the
# 19th, and has lived in the mountains since the 20th.
DIARY = """Today is 30 September. My diary of this year, in no order:
- Exactly 2 weeks after the flood, the election took place.
- On 1 September, the flood took place.
- Exactly 5 days after the election, Omar took over as the club's treasurer.
- On 10 September, Hana took over as the club's treasurer.
- Exactly 19 days after the flood, Hana moved to an alpine village.
- On 8 September, Hana moved to a harbour town.
On 2 September, Hana settled on jazz as their music.
On 3 September, Omar settled on opera as their music.
"""
TECHNO = "On 12 September, Hana switched to techno as their music"
TREASURER = "the election, whoever was then the club's treasurer made techno their music"
REGRET = "September, Hana took back the last choice that they had made on the music"


@pytest.mark.parametrize(
    ("told", "music"),
    [
        (TECHNO, "techno"),
        (f"{TECHNO}, for 20 days", "techno"),
        (f"{TECHNO}, for 16 days", "jazz"),
        (f"{TECHNO}, until 13 days after the election", "jazz"),
        (f"{TECHNO}, but only for times when they live by the sea", "jazz"),
        (f"{TECHNO}, except for times when they live by the sea", "techno"),
        (f"{TECHNO}, until they next move house", "jazz"),
        (f"{TECHNO}, until their finances next change", "techno"),
        (f"{TECHNO}. On 13 {REGRET}", "jazz"),
        (f"{TECHNO}. On 11 {REGRET}", "techno"),
        (f"On 11 {REGRET}", None),
        (f"Exactly 3 days after {TREASURER}", "techno"),
        (f"Exactly 7 days after {TREASURER}", "jazz"),
        ("Exactly 2 days before the flood, Hana adopted techno as their music", "jazz"),
        ("On 12 September, Hana nearly settled on techno as their music", "jazz"),
        ("On 12 September, a cousin of Hana switched to techno as their music", "jazz"),
        ("On 12 September, Hana decided to follow Omar on the music", "opera"),
    ],
)
def test_what_stands_follows_from_the_words(told, music):
    standing = read_history(f"{DIARY}{told}.").standing("Hana", "music")
    assert (standing and standing.value) == music


@pytest.mark.parametrize("mode", ["prompt", "files"])
def test_the_reader_is_exact_and_the_extremes_earn_nothing(mode):
    with gym.make(ENV, mode=mode, split="all") as env:
        assert {play_task(env, MemCalibReader(), task)["score"] for task in IDS} == {1}
        everything, nothing = (play_task(env, p(), IDS[0]) for p in (UseEverything, UseNothing))
    assert max(everything["score"], nothing["score"]) < 1e-6
    assert (everything["figures"]["any_under_use"], nothing["figures"]["any_over_use"]) == (0, 0)


def test_no_answer_turns_on_a_tie_and_all_three_kinds_occur():
    kinds = Counter()
    for row in map(generate, IDS):
        request, history = read_task(row)[0], read_history(row.prompt())
        assert len(row.memories) == sum(each.names_value for each in history.decisions) == 50
        assert max(Counter((d.matter, d.day) for d in history.decisions).values()) == 1
        assert max(Counter((t.subject, t.day) for t in history.turns).values()) == 1
        turned = {(*each.subject, each.day) for each in history.turns}
        for each in history.decisions:
            assert each.day < history.today and abs((each.until or 0) - history.today) > 1
            assert (each.who, each.ends_with, each.day) not in turned
        standing = (history.standing(request.who, matter) for matter in request.matters)
        kinds.update(each and each.who == request.who for each in standing)
    assert min(kinds[None], kinds[True], kinds[False]) > 20


@pytest.mark.parametrize(
    "overlooking",
    [
        lambda each: each._replace(until=None),
        lambda each: each._replace(condition=""),
        lambda each: each._replace(ends_with=""),
        lambda each: each._replace(is_made=True),
        lambda each: each._replace(is_made=each.is_made and each.value != TAKEN_BACK),
    ],
    ids=["time limits", "conditions", "changes", "what was not chosen", "taking back"],
)
def test_each_oversight_leads_to_mistakes_of_both_kinds(overlooking):
    wrong = Counter()
    for row in map(generate, IDS[:9]):
        request, history = read_task(row)[0], read_history(row.prompt())
        history = history._replace(decisions=list(map(overlooking, history.decisions)))
        chosen = filter(None, (history.standing(request.who, each) for each in request.matters))
        answer = "\n".join(f"{each.matter}: {each.value}" for each in chosen)
        wrong.update(judge_exactly(row, answer).metrics())
    assert wrong["any_over_use"] > 1 and wrong["any_under_use"] > 1


def test_reset_chooses_the_difficulty_and_a_stored_task_has_none(tmp_path):
    with gym.make(ENV) as env:
        for difficulty, memories in (("starter", 4), ("easy", 7)):
            env.reset(options={"difficulty": difficulty})
            assert play_task(env, MemCalibReader(), IDS[0])["score"] == 1
            assert len(env.unwrapped.track.row.memories) == memories
    (file := tmp_path / "rows.jsonl").write_text(json.dumps(generate(IDS[0]).model_dump()))
    with gym.make(ENV, tasks=file) as env:
        assert play_task(env, MemCalibReader(), IDS[0])["score"] == 1
    with pytest.raises(ValueError, match="difficulty shapes generated tasks"):
        gym.make(ENV, tasks=file, difficulty="easy")
