"""A key goes only where it was meant for, and no credential is stored or shown."""

import base64
import io
import json
import logging
import sys
import time
import zipfile
from pathlib import Path

import pytest
import typer
from command_line import LOG, commands
from random_models import TINY_QWEN3
from servers import completion, failure, tiny
from worlds import Echo

from memgym_envs import cli, models, register
from memgym_envs.memory_spaces.strategies.base import Passive
from memgym_envs.models import keys
from memgym_envs.utils.credentials import redacted

HELLO = [{"role": "user", "content": "hello"}]


@pytest.fixture(autouse=True)
def exported(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-hunter2")
    monkeypatch.setenv("OPENAI_ORG_ID", "org-hunter2")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "authorization: hunter2\nX-Gate: hunter2")


def sent(server, name, **options):
    models.load(name, **options).chat(HELLO)
    return server.heads[-1][1]


def test_nothing_of_openais_reaches_another_endpoint(server, monkeypatch):
    assert "hunter2" not in str(sent(server, f"m@{server.url}"))
    assert "hunter2" not in str(sent(server, "m", base_url=server.url))
    monkeypatch.setenv("LAB_BASE_URL", server.url)
    monkeypatch.setenv("LAB_API_KEY", "ours")
    assert sent(server, f"m@{server.url}").get_all("Authorization") == ["Bearer ours"]
    assert sent(server, f"m@{server.url}", api_key="given")["Authorization"] == "Bearer given"


def test_openais_key_reaches_the_endpoint_that_openai_base_url_names(server, monkeypatch):
    monkeypatch.delenv("OPENAI_CUSTOM_HEADERS")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/")
    for name in ("m", f"m@{server.url}"):
        assert sent(server, name)["Authorization"] == "Bearer sk-hunter2"


@pytest.mark.parametrize(
    ("url", "is_given"),
    [
        ("https://API.openai.com:443/v1", True),
        ("https://gate.example/ours/v1", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com.example/v1", False),
        ("https://api.openai.com@other.example/v1", False),
        ("https://gate.example:8443/ours/v1", False),
        ("https://gate.example/ours-not/v1", False),
        ("https://gate.example/ours/../theirs/v1", False),
    ],
)
def test_a_url_that_only_looks_alike_gets_no_key(monkeypatch, url, is_given):
    monkeypatch.setenv("OPENAI_BASE_URL", "https://gate.example/ours")
    monkeypatch.setenv("EMPTY_BASE_URL", "")
    monkeypatch.setenv("EMPTY_API_KEY", "other")
    assert keys.key_for(url) == "sk-hunter2" * is_given


def test_a_urls_credentials_reach_the_server_but_no_log_or_error(server, caplog):
    caplog.set_level(logging.INFO)
    login = base64.b64encode(b"me:hunter2/@").decode()
    model = models.load(f"m@{server.url.replace('//', '//me:hunter2%2F@@')}?code=opensesame")
    server.queued = [failure(401, f"no such login: {login}, hunter2/@, opensesame")]
    with pytest.raises(models.ModelUnavailable) as caught:
        model.chat(HELLO)
    path, headers = server.heads[0]
    assert path == "/v1/chat/completions?code=opensesame"
    assert headers.get_all("Authorization") == [f"Basic {login}"]
    shown = f"{caught.value} {model.settings()}"
    assert not any(secret in shown for secret in (login, "hunter2", "opensesame"))
    assert "/chat/completions" in caplog.text and "hunter2" not in caplog.text


@pytest.mark.parametrize(
    "name",
    [
        "m@http://me:hunter2/x@host.example/v1",
        "m@http://me:12/hunter2@host.example/v1",
        "m@http://me:hunter2#x@host.example/v1",
        "m@http://me:[hunter2@host.example/v1",
        "m@me:hunter2@host.example/v1",
        "m@ftp://me:hunter2@host.example/v1",
        "http://me:hunter2@host.example/v1",
        "hf:https://me:hunter2@host.example/m",
    ],
)
def test_a_malformed_name_is_refused_without_being_quoted(name):
    with pytest.raises(ValueError) as caught:
        models.load(name)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("m@http://me:pw@host:80/v1", "m@http://host:80/v1"),
        ("m@https://me:p@s/s#1@host/v1 failed", "m@https://host/v1 failed"),
        ("https://me:two words@host/v1", "https://host/v1"),
        ("https://TOKEN@host/repo.git", "https://host/repo.git"),
        ("m@me:pw@host/v1", "m@host/v1"),
        ("a@http://u:p@[::1]:80/v1,b@http://u:q@h/v1", "a@http://[::1]:80/v1,b@http://h/v1"),
        ("x:Y(url='http://h/v1?sig=a+b')+bm25", "x:Y(url='http://h/v1')+bm25"),
        ("x:Y(api_key='a b', top=3)", "x:Y(api_key='[secret]', top=3)"),
        ("{'hf_token': 'abc', 'top': 3}", "{'hf_token': '[secret]', 'top': 3}"),
        ("x:Y(api_key = 'a', auth=('me', 'b'))", "x:Y(api_key = '[secret]', auth=[secret])"),
        ({"headers": "Authorization: Bearer a"}, {"headers": "Authorization: Bearer [secret]"}),
        ("Cannot read http:/h/a?key=b,c: it is gone", "Cannot read http:/h/a: it is gone"),
        ({"a": [{"Authorization": "Bearer x"}]}, {"a": [{"Authorization": "[secret]"}]}),
        ({"password": 1234}, {"password": "[secret]"}),
    ],
)
def test_credentials_are_taken_out(given, expected):
    assert redacted(given) == expected == redacted(expected)


@pytest.mark.parametrize(
    "given",
    [
        {"max_tokens": 9, "tokenizer": "gpt2", "api_key": None},
        "@cf/meta/llama@http://localhost:8000/accounts/@me/v1",
        "qwen3:8b@http://localhost:11434/v1 failed: mail me@host.example",
        "window(max_tokens=40, cost_per_token=0.5, monkey='yes')",
        "sorted(rows, key=len)",
    ],
)
def test_other_settings_stay_as_they_are(given):
    assert redacted(given) == given


@pytest.mark.parametrize("form", ["x:Y(key='{}')", "--set sort_key={}", "{{'my_token': '{}'}}"])
def test_what_may_be_a_secret_is_hidden_but_still_tells_two_runs_apart(form):
    first, second = (redacted([form.format(x), {"key": x}]) for x in ("hunter2", "hunter3"))
    assert "hunter" not in str(first) and first == redacted(first)
    assert first[0] != second[0] and first[1] != second[1]


def test_redaction_costs_no_more_than_the_text_grows():
    def seconds(repeats):
        began = time.process_time()
        for unit in ("://a:", "@a:", "token='", "://"):
            redacted(unit * repeats)
        return time.process_time() - began

    assert seconds(8000) < 24 * seconds(1000)


class Judged(Echo):
    def __init__(self, split, judge=None, api_key=None):
        super().__init__(split)
        self.roles = {"judge": judge}

    def start(self, task_id, seed):
        if self.roles["judge"]:
            self.model("judge").chat(HELLO, role="judge")
        return super().start(task_id, seed)


class Hosted(Passive):
    def __init__(self, url, api_key):
        pass


WORLD = "--env Test/Judged-v0 --set judge=j@{url} --set api_key=hunter2 --set max_steps=3"
MODELS = "--model m@{url} --writer w --base-url {url}"
STRATEGY = "--strategy test_secrets:Hosted(url='{url}',api_key='hunter2')"
ROUND = "--rounds 1 --selection 2 --test 2 --reviewer r@{url} --workers 1"
TRAINING = "--model {base} --preset cpu --steps 1 --with max_tokens=2 --with group_size=2"
RUNS = {
    "bench": f"{WORLD} {MODELS} {STRATEGY} --episodes 1 --no-noise --record",
    "replay": f"log.json {{url}} {MODELS} {STRATEGY} --budget 300",
    "evolve": f"{WORLD} {MODELS} {ROUND} --review 1",
    "doctor": "--model m@{url} --field api_key=x",
    "play": f"{WORLD} --record played",
    "serve": f"{WORLD} --set unknown={{url}}",
    "tasks dr": "--count 1 --length 8K --model m@{url} --judge j@{url} --paraphrase p@{url}",
    "tasks codeqa": "--count 1 --length 8K --model m@{url}",
    "tasks amemgym": "--count 1 --model m --base-url {url}",
    "tasks check": "--set tasks={url}",
    "rm label": f"{WORLD} {MODELS} {STRATEGY} --rows 1 --temperature 0 --workers 1",
    "train grpo": f"{WORLD} {TRAINING} --with groups=1",
    "train sft": "{url} --model {url}",
    "train memcalib": f"{TRAINING} --set judge=j@{{url}}",
    "train specialist": f"{WORLD} --model m@{{url}} {ROUND} --base {{base}} --traces 1"
    " --examples 2 --turns 1 --reply-tokens 2",
}


def test_every_command_that_takes_a_model_is_tried():
    takers = {"model", "judge", "writer", "reviewer", "base_url", "settings"}
    found = commands(typer.main.get_command(cli.app))
    assert {name for name, each in found if takers & {p.name for p in each.params}} == RUNS.keys()


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tiny(tmp_path_factory.mktemp("qwen3"), texts=[Path(__file__).read_text()], **TINY_QWEN3)


@pytest.fixture
def judged():
    register("Test/Judged-v0", Judged, reasoner="worlds:EchoReader", budget=3000)


def everything_in(folder):
    for file in (each for each in folder.rglob("*") if each.is_file()):
        yield f"{file} {file.read_bytes()}"
        if zipfile.is_zipfile(file):  # as torch saves
            with zipfile.ZipFile(file) as archive:
                yield from (str(archive.read(name)) for name in archive.namelist())


@pytest.mark.filterwarnings("ignore:.* counts under half")
@pytest.mark.parametrize("is_refused", [False, True])
@pytest.mark.parametrize("command", RUNS)
def test_no_command_stores_shows_or_missends_a_secret(
    command, is_refused, request, judged, server, tmp_path, monkeypatch, capsys
):
    refusal = failure(401, "me:hunter2 may not enter")
    server.answer = lambda body: refusal if is_refused else completion("```action\nlook\n```")
    url = server.url.replace("//", "//me:hunter2@") + "?code=hunter2"
    folder = request.getfixturevalue("base") if "{base}" in RUNS[command] else ""
    monkeypatch.chdir(tmp_path)
    Path("log.json").write_text(json.dumps([m | {"content": m["content"] * 12} for m in LOG]))
    words = f"memgym {command} {RUNS[command]}".format(url=url, base=folder).split()
    for name, value in {
        "argv": words,
        "stdin": io.StringIO("look\n"),
        "stderr": sys.stderr,
    }.items():
        monkeypatch.setattr(sys, name, value)
    with pytest.raises(SystemExit) as ended:
        cli.main()

    shown = "".join(capsys.readouterr())
    assert ended.value.code != 2, shown  # the words above are still the command's
    assert server.heads or command in ("serve", "tasks check", "train sft"), shown
    assert not [text[:200] for text in (shown, *everything_in(tmp_path)) if "hunter2" in text]
    assert not [head for _, head in server.heads if "hunter2" in str(head)]


def test_a_usage_error_does_not_repeat_a_password(memgym):
    complaint = memgym("bench", "m@http://me:hunter2@host.example/v1", status=2)
    assert "host.example" in complaint and "hunter2" not in complaint
