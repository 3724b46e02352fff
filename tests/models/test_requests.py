"""Request fields, the check before a run, and a server that cuts prompts."""

import json

import pytest
from servers import call, completion, echo_player, failure
from typer.testing import CliRunner
from worlds import Echo

from memgym_envs import cli, compare, models, register
from memgym_envs.memory_spaces.tokens import estimate_tokens

pytestmark = pytest.mark.filterwarnings("ignore:m counts under half")

HELLO = [{"role": "user", "content": "hello"}]


def load(server, **options):
    return models.load(f"m@{server.url}", retries=0, **options)


def test_fields_are_set_for_all_roles_or_for_one(server, tmp_path):
    fields = {"Judge:extra.think": False, "extra": {"think": True, "depth": 2}, "seed": None}
    fields |= {"judge:max_tokens": 40, "judge:temperature": 0, "top_k": 5}
    model = load(server, fields=fields, cache=tmp_path)
    for role in ("user", "judge"):
        model.chat(HELLO, role=role, max_tokens=16)
    shared = {"model": "m", "messages": HELLO, "top_k": 5}
    assert server.bodies == [
        shared | {"max_tokens": 16, "extra": {"think": True, "depth": 2}},
        shared | {"max_tokens": 40, "extra": {"think": False, "depth": 2}, "temperature": 0},
    ]
    load(server, fields=fields | {"top_k": 6}, cache=tmp_path).chat(HELLO, max_tokens=16)
    assert len(server.bodies) == 3


@pytest.mark.parametrize(
    ("field", "complaint"),
    [
        ("jugde:top_p=1", "Write judge:top_p"),
        ("model:top_p=1", "Write reasoner:top_p"),
        ("stream=true", "cannot be set"),
        ("max_tokens=many", "whole number"),
        ("judge:=1", "ROLE:NAME"),
        ("top_p", "NAME=VALUE"),
        ("thinking={type: enabled}", "not valid JSON"),
    ],
)
def test_a_faulty_field_is_named(server, field, complaint):
    words = ["doctor", "--model", f"m@{server.url}", "--field", field]
    assert complaint in str(CliRunner().invoke(cli.app, words).exception)
    assert not server.heads


def test_the_command_line_sets_fields_and_the_results_keep_them(server, tmp_path):
    server.answer = echo_player
    words = f"bench --env Test/Echo-v0 --model m@{server.url} --strategy summary --episodes 1"
    words += " --budget 1500 --no-noise --field reasoning_effort=none"
    words += " --field writer:reasoning_effort=low --field writer:thinking.budget=9 --out"
    done = CliRunner().invoke(cli.app, [*words.split(), str(tmp_path)], catch_exceptions=False)
    assert done.exit_code == 0
    bodies = [*server.checks, *server.bodies]
    sent = {("tools" in b, b["reasoning_effort"], str(b.get("thinking"))) for b in bodies}
    assert sent == {(True, "none", "None"), (False, "low", "{'budget': 9}")}
    stored = json.loads((tmp_path / "results.json").read_text())["settings"]["model"]
    assert stored["fields"]["writer:reasoning_effort"] == "low"


CALL = completion(None, calls=[call("look_up", {"city": "Oslo"})])


@pytest.mark.parametrize(
    ("answers", "cause"),
    [
        ([failure(401, "bad key")], "with tools.*bad key.*API_KEY"),
        ([failure(500, "tools param requires --jinja flag")], "with tools.*jinja.*--text-actions"),
        ([completion("Oslo is a city.", usage=(75, 5))], "does not show it the tools"),
        ([CALL, failure(400, "Unknown role: tool")], "after a tool's result.*Unknown role"),
        ([CALL, completion(), failure(400, "No such model")], "writer m .*No such model"),
    ],
)
def test_a_run_stops_before_its_first_episode_and_names_the_cause(server, tmp_path, answers, cause):
    def bench():
        model = load(server, cache=tmp_path / ".cache")
        return compare("Test/Echo-v0", [], 1, tmp_path, {"max_steps": 1}, model=model)

    server.passes_checks, server.queued = False, answers[:]
    with pytest.raises(models.ModelUnavailable, match=f"(?s){cause}"):
        bench()
    assert len(server.bodies) == len(answers)
    server.passes_checks, server.answer = True, echo_player
    assert bench()["rows"][0]["episodes"] == 1 and server.checks


def test_a_passed_check_does_not_turn_a_refused_schema_into_lost_episodes(server, tmp_path):
    server.answer = lambda body: failure(400, "Unknown name 'const' at 'tools[0]'")
    with pytest.raises(models.ModelUnavailable, match="--text-actions"):
        compare("Test/Echo-v0", [], 1, tmp_path, model=load(server), workers=1)
    assert (len(server.checks), len(server.bodies)) == (3, 1)


def test_a_tracks_judge_is_checked_too(server, tmp_path):
    class Judged(Echo):
        roles = {"judge": f"j@{server.url}"}

    register("Test/Checked-v0", Judged, reasoner="worlds:EchoReader")
    server.passes_checks, server.queued = False, [failure(404, "No such model")]
    with pytest.raises(models.ModelUnavailable, match="The judge j failed its check"):
        compare("Test/Checked-v0", [], 1, tmp_path)


def test_a_model_that_sees_tools_and_calls_none_is_warned_of(server):
    server.passes_checks, server.answer = False, lambda body: completion("Nope.", usage=(400, 2))
    with pytest.warns(UserWarning, match="wrote 'Nope.'"):
        load(server).check()
    assert [each["role"] for each in server.bodies[1]["messages"]] == ["user", "assistant", "tool"]


def windowed(window, rate):
    """As Ollama does, it reads the newest messages that fit, and counts only those."""

    def answer(body):
        sizes = [int(rate * (4 + estimate_tokens(each["content"]))) for each in body["messages"]]
        while sum(sizes) > window:
            sizes.pop(0)
        return completion(usage=(sum(sizes), 1))

    return answer


def first_overflow(server):
    model, turn = load(server), [{"role": "user", "content": "word " * 200}]
    for turns in range(1, 40):
        try:
            model.chat(turn * turns)
        except models.ContextOverflow:
            return turns * (4 + estimate_tokens(turn[0]["content"]))
    return None


@pytest.mark.parametrize("rate", [0.7, 1.0, 1.3])
def test_a_silent_cut_is_an_overflow_whatever_the_tokenizer(server, rate):
    server.answer = windowed(4096, rate)
    with pytest.warns(UserWarning, match="OLLAMA_CONTEXT_LENGTH"):
        assert 4096 < first_overflow(server) * rate < 4096 * 1.15


def test_a_frugal_tokenizer_costs_one_request_and_is_no_overflow(server):
    server.answer = windowed(10**6, 0.55)
    model = load(server)
    for turns in range(20, 25):
        model.chat([{"role": "user", "content": "word " * 200}] * turns)
    assert len(server.bodies) == 6
