"""Files in which several tasks have one id."""

import json

import pytest

from memgym_envs.tracks.amemgym.track import AMemGymTrack
from memgym_envs.tracks.amemgym.users import load_users
from memgym_envs.tracks.dr.track import DrTrack
from memgym_envs.tracks.memcalib import generate, load_rows


def saved(tmp_path, records):
    (path := tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, records)))
    return path


def test_each_row_of_the_papers_dr_file_is_a_task_of_its_own(tmp_path):
    builders = {"row-7": "Ilsa Vorne", "row-8": "Odo Brack", "row-7~2": "Petra Quill"}
    rows = [
        {"instance_id": name[:5], "question": "Who built it?", "answer": builder}
        | {"turns": [{"documents": [{"text": f"{builder} built it."}]}]}
        for name, builder in builders.items()
    ]
    track = DrTrack("test", tasks=saved(tmp_path, rows))
    assert track.task_ids == list(builders)
    for name, builder in builders.items():
        track.start(name, 0)
        assert builder in track.act("open").text
        assert track.act(f"answer {builder}").reward == 1


def a_user():
    (track := AMemGymTrack("train", periods=1, questions=1)).start(track.task_ids[0], 0)
    return track.user.record()


@pytest.mark.parametrize(
    ("load", "make"),
    [(load_rows, lambda: generate("memcalib-test-0").model_dump()), (load_users, a_user)],
)
def test_a_new_id_takes_none_that_the_file_uses(tmp_path, load, make):
    tasks = load(saved(tmp_path, (make() | {"id": name} for name in ("x", "x", "x~2", "x"))))
    assert list(tasks) == [task.id for task in tasks.values()] == ["x", "x~3", "x~2", "x~4"]
