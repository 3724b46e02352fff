"""Real models' templates, as TRL ships them. Each writes the reply that is then read back."""

import copy
import json
from pathlib import Path

import pytest
from random_models import TINY_QWEN3
from servers import tiny

from memgym_envs import models
from memgym_envs.memory_spaces import function_tool
from memgym_envs.models.backend import received_from
from memgym_envs.models.chat_template import ChatTemplate

pytestmark = pytest.mark.heavy

ASKED = [{"role": "system", "content": "Help."}, {"role": "user", "content": "Look."}]
ARGUMENTS = {"path": "a b.py", "lines": 3}
TOOLS = [
    function_tool("tail", "End.", {"path": {"type": "string"}, "lines": {"type": "integer"}}, [])
]
FAMILIES = [
    "qwen3",
    "qwen3_coder",
    "qwen3_5_think",
    "glm4_7",
    "gemma4",
    "gptoss",
    "nemotron_3_nano",
]


def text_of_template(name):
    import trl

    return (Path(trl.__file__).parent / f"chat_templates/{name}.jinja").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tiny(tmp_path_factory.mktemp("tiny"), texts=[Path(__file__).read_text()], **TINY_QWEN3)


@pytest.fixture(scope="module")
def small_tokenizer(base):
    import transformers

    return transformers.AutoTokenizer.from_pretrained(base)


def with_template(tokenizer, text):
    tokenizer = copy.copy(tokenizer)
    tokenizer.chat_template = text
    return tokenizer, ChatTemplate(tokenizer)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_call_in_the_models_own_format_is_read_and_goes_back(small_tokenizer, family):
    tokenizer, template = with_template(small_tokenizer, text_of_template(family))
    assert template.takes_tools
    options = {"enable_thinking": True}
    prompt = template.prompt(ASKED, TOOLS, options)
    made = {"type": "function", "function": {"name": "tail", "arguments": ARGUMENTS}}
    reply = {"role": "assistant", "content": "", "reasoning_content": "Hm.", "tool_calls": [made]}
    whole = tokenizer.apply_chat_template([*ASKED, reply], tools=TOOLS, tokenize=False, **options)
    assert whole.startswith(prompt)
    ids = [tokenizer.encode(t, add_special_tokens=False) for t in (prompt, whole[len(prompt) :])]

    message = received_from("m", template.message(*ids, TOOLS))
    [function] = (each["function"] for each in message["tool_calls"])
    assert (function["name"], json.loads(function["arguments"])) == ("tail", ARGUMENTS)
    assert message["content"] == ""
    message["tool_calls"][0]["id"] = "c1"
    result = {"role": "tool", "tool_call_id": "c1", "content": "the end"}
    following = template.prompt([*ASKED, message, result], TOOLS, options)
    assert "the end" in following and "a b.py" in following
    assert "Hm." not in following  # it would be a memory outside the budget


@pytest.mark.parametrize("is_known", [True, False])
def test_reasoning_that_the_template_opened_is_no_answer(small_tokenizer, is_known):
    text = text_of_template("qwen3_5_think") + "{# a copy #}" * (not is_known)
    tokenizer, template = with_template(small_tokenizer, text)
    assert template.takes_tools == is_known  # calls that nothing can read give way to text actions
    prompt = tokenizer.encode(template.prompt(ASKED, (), {"enable_thinking": True}))
    for written, answer in (("Let me", ""), ("Hm.\n</think>\n\nYes.", "Yes.")):
        raw = template.message(prompt, tokenizer.encode(written, add_special_tokens=False), ())
        assert received_from("m", raw)["content"] == answer


@pytest.mark.parametrize(("tools", "arguments"), [((), "{}"), (TOOLS, "{oops")])
def test_a_call_stays_text_without_tools_or_if_it_is_malformed(small_tokenizer, tools, arguments):
    tokenizer, template = with_template(small_tokenizer, text_of_template("qwen3"))
    text = f'<tool_call>{{"name": "tail", "arguments": {arguments}}}</tool_call>'
    prompt = tokenizer.encode(template.prompt(ASKED, tools, {}))
    raw = template.message(prompt, tokenizer.encode(text, add_special_tokens=False), tools)
    assert received_from("m", raw) == {"role": "assistant", "content": text}


def test_a_local_model_reasons_only_when_asked_as_in_training(base):
    Path(base, "chat_template.jinja").write_text(text_of_template("qwen3"), encoding="utf-8")

    def reply(**fields):
        model = models.load(
            f"hf:{base}", max_tokens=6, reasoning_tokens=0, temperature=1, fields=fields
        )
        return model.chat(ASKED)

    plain = reply()
    off, on = (reply(chat_template_kwargs={"enable_thinking": each}) for each in (False, True))
    assert plain.prompt_tokens == off.prompt_tokens > on.prompt_tokens
    assert reply(reasoning_effort="low").prompt_tokens == on.prompt_tokens
    assert reply(top_k=1, seed=1).text == reply(top_k=1, seed=2).text != reply(seed=2).text
    with pytest.raises(models.ModelUnavailable, match="top_q"):
        reply(top_q=1)
