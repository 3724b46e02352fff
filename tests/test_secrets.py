"""A key goes only where it was meant for, and no credential is stored or shown."""

import base64
import logging
import time

import pytest
from servers import failure

from memgym_envs import models
from memgym_envs.memory_spaces.credentials import redacted
from memgym_envs.models import keys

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
        ("{'judge_token': 'abc', 'top': 3}", "{'judge_token': '[secret]', 'top': 3}"),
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
        "window(max_tokens=40)",
    ],
)
def test_other_settings_stay_as_they_are(given):
    assert redacted(given) == given


def test_redaction_costs_no_more_than_the_text_grows():
    def seconds(repeats):
        began = time.process_time()
        for unit in ("://a:", "@a:", "token='", "://"):
            redacted(unit * repeats)
        return time.process_time() - began

    assert seconds(8000) < 24 * seconds(1000)
