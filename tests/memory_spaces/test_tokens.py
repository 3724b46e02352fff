import sys

import pytest
from worlds import make_echo, say

from memgym_envs.harness.logs.reader import log_files, read_log
from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.memory_spaces.tokens import estimate_tokens, message_tokens, token_counter
from memgym_envs.utils.imports import require

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def hub_counter(name):
    count = token_counter(name)
    try:
        count("")
    except ValueError as error:
        pytest.skip(str(error))
    return count


def test_tool_calls_are_counted():
    call = {"id": "1", "function": {"name": "bash", "arguments": "word " * 100}}
    message = {"role": "assistant", "content": "", "tool_calls": [call]}
    assert message_tokens(message, estimate_tokens) > 100


def test_each_message_is_counted_once():
    seen = []
    env = make_echo(tokenizer=lambda text: seen.append(text) or len(text) // 4)
    env.reset(seed=0)
    say(env, "marker", *["big 100"] * 30)
    assert sum("MARKER" in text for text in seen) == 1


@pytest.mark.parametrize(
    "text", [" " * 9000, "a" * 9000, "\0" * 9000, "记" * 9000, "\ud800" * 9000]
)
def test_no_text_is_free(text):
    assert estimate_tokens(text) > 500


def test_the_estimate_is_near_a_real_tokenizer_on_real_logs(logs):
    count = hub_counter(SMOL)
    for file in log_files(logs):
        text = "\n".join(text_of(message) for e in read_log(file)[:10] for message in e.messages)
        assert estimate_tokens(text) == pytest.approx(count(text), rel=0.15)


@pytest.mark.heavy
def test_a_hub_tokenizer_sets_the_budget():
    count = hub_counter(SMOL)
    env = make_echo(tokenizer=SMOL)
    start = env.reset(seed=0)[0]
    obs = say(env, "big 300 ", "é \ud800")[0]
    real = sum(count(message["content"]) + 4 for message in obs["messages"][2:])
    assert 0 <= obs["budget"][0] - start["budget"][0] - real <= 4


@pytest.mark.heavy
def test_a_tokenizer_saved_with_truncation_and_padding_still_counts_truly():
    count = hub_counter("sentence-transformers/all-MiniLM-L6-v2")
    assert (count("word"), count("word " * 1000)) == (1, 1000)


@pytest.mark.heavy
def test_a_bad_tokenizer_names_the_fix(tmp_path):
    (tmp_path / "tokenizer.json").write_text("{")
    with pytest.raises(ValueError, match="folder that has a tokenizer"):
        make_echo(tokenizer=tmp_path).reset()


def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[llm\]"'):
        require("tokenizers", "llm")


def test_dropping_spaces_does_not_stretch_the_budget():
    prose = "the quick brown fox jumps over the lazy dog " * 100
    assert estimate_tokens(prose.replace(" ", "")) > 0.9 * estimate_tokens(prose)
