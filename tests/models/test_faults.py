"""Errors in the bodies that providers really send, as their users have reported them."""

import json

import pytest
from servers import call, completion

from memgym_envs import models
from memgym_envs.memory_spaces import function_tool
from memgym_envs.memory_spaces.model import RateLimited
from memgym_envs.models import ContextOverflow, ModelError, ModelUnavailable, RequestRefused
from memgym_envs.models.faults import LimitTooHigh

HELLO = [{"role": "user", "content": "hello"}]
TOOLS = [function_tool("look", "Look.", {}, [])]
LOGGED = [
    *HELLO,
    {"role": "assistant", "content": "", "tool_calls": [call("look", {})]},
    {"role": "tool", "tool_call_id": "c1", "content": "a lamp"},
]


def openai(status, message, kind="invalid_request_error", code=None, param=None):
    return status, {"error": {"message": message, "type": kind, "param": param, "code": code}}


def gemini(status, message, kind="INVALID_ARGUMENT"):
    return status, [{"error": {"code": status, "message": message, "status": kind}}]


def mistral(place, given):
    fault = {"type": "extra_forbidden", "loc": ["body", *place], "input": given}
    detail = [fault | {"msg": "Extra inputs are not permitted"}]
    return 422, {"object": "error", "message": {"detail": detail}, "type": "invalid_request_error"}


def openrouter(code, raw):
    metadata = {"raw": raw, "provider_name": "Any"}
    return 200, {
        "error": {"message": "Provider returned error", "code": code, "metadata": metadata}
    }


QUOTA = "You exceeded your current quota, please check your plan and billing details."
CREDIT = "Your credit balance is too low to access the Anthropic API."
TOO_LONG = "The input token count (34000) exceeds the maximum number of tokens allowed (32768)."
TGI = "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096."
LLAMA = "request (9000 tokens) exceeds the available context size (8192 tokens), try increasing it"
XAI = "This model's maximum prompt length is 131072 but the request contains 140000 tokens."
GROQ = "Please reduce the length of the messages or completion."
OUTPUT = "max_tokens is too large: 9000. This model supports at most 4096 completion tokens."
NO_TOOLS = (
    "Function tools with reasoning_effort are not supported for gpt-5.6 in /v1/chat/completions. "
    "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
)
ECHOED = {"message": "Failed to call a function.", "code": "tool_use_failed"}
ECHOED |= {"failed_generation": f"{CREDIT} {TOO_LONG}"}
FAULTS = {
    "openai quota": (openai(429, QUOTA, *["insufficient_quota"] * 2), ModelUnavailable, "credit"),
    "gemini rate": (gemini(429, QUOTA, "RESOURCE_EXHAUSTED"), RateLimited, "quota"),
    "anthropic credit": (openai(400, CREDIT), ModelUnavailable, "account's credit"),
    "gemini key": (gemini(400, "API key not valid."), ModelUnavailable, "API_KEY"),
    "gemini overflow": (gemini(400, TOO_LONG), ContextOverflow, "34000"),
    "tgi overflow": ((422, {"error": TGI, "error_type": "validation"}), ContextOverflow, "4096"),
    "llama.cpp overflow": (openai(400, LLAMA, "exceed_context_size_error"), ContextOverflow, "90"),
    "xai overflow": ((400, {"code": "invalid-argument", "error": XAI}), ContextOverflow, "131072"),
    "groq overflow": (openai(400, GROQ, param="messages"), ContextOverflow, "reduce"),
    "passed on": (openrouter(400, json.dumps(gemini(400, TOO_LONG)[1])), ContextOverflow, "34000"),
    "rate in a 200": (openrouter(429, "It is rate-limited upstream."), RateLimited, "upstream"),
    "no choices": ((200, {"choices": None}), ModelError, "502"),
    "half a reply": (completion("half", "error"), ModelError, "502"),
    "filtered reply": (completion("half", "content_filter"), RequestRefused, "content_filter"),
    "long reply": (openai(400, OUTPUT, param="max_tokens"), LimitTooHigh, "--max-tokens"),
    "the policy's words": ((400, {"error": ECHOED}), RequestRefused, "tool_use_failed"),
}


def load(server, **options):
    return models.load(f"m@{server.url}", **{"retries": 0} | options)


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_in_the_middle_of_a_run_has_its_kind(server, name):
    answer, kind, words = FAULTS[name]
    (model := load(server)).chat(HELLO)
    server.answer = lambda body: answer
    with pytest.raises(kind, match=words) as caught:
        model.chat(HELLO)
    assert type(caught.value) is kind


def test_an_error_inside_a_200_is_retried(server):
    server.queued = [openrouter(429, "It is rate-limited upstream."), completion("half", "error")]
    assert load(server, retries=2).chat(HELLO).text == "ok"


@pytest.mark.parametrize(
    "refusal",
    [
        gemini(400, 'Invalid JSON payload received. Unknown name "seed": Cannot find field.'),
        mistral(["seed"], 7),
        (422, mistral(["seed"], 7)[1]["message"]),
    ],
)
def test_a_refused_seed_is_left_out_unless_the_user_set_it(server, refusal):
    server.answer = lambda body: refusal if "seed" in body else completion()
    assert load(server).chat(HELLO).text == "ok"
    with pytest.raises(ModelUnavailable, match=r"(?s)seed.*--field"):
        load(server, fields={"seed": 7}).chat(HELLO)


def test_a_model_that_takes_tools_only_without_reasoning(server):
    def answer(body):
        is_taken = "tools" not in body or body.get("reasoning_effort") == "none"
        return completion() if is_taken else openai(400, NO_TOOLS, param="reasoning_effort")

    server.answer, model = answer, load(server)
    with pytest.warns(UserWarning, match="--text-actions"):
        model.chat(HELLO, tools=TOOLS)
    model.chat(HELLO, role="writer")
    assert [body.get("reasoning_effort") for body in server.bodies] == [None, "none", None]
    with pytest.raises(ModelUnavailable, match="--text-actions"):
        load(server, fields={"reasoning_effort": "low"}).chat(HELLO, tools=TOOLS)


@pytest.mark.parametrize(
    ("wanted", "complaint"),
    [
        (
            "skip_thought_signature_validator",
            gemini(400, "Function call is missing a thought_signature in functionCall parts."),
        ),
        (
            "reasoning_content",
            openai(400, "The `reasoning_content` in the thinking mode must be passed back."),
        ),
    ],
)
def test_a_logged_call_gets_the_placeholder_that_a_provider_demands(server, wanted, complaint):
    server.answer = lambda body: completion() if wanted in str(body["messages"][1]) else complaint
    assert load(server).chat(LOGGED, tools=TOOLS).text == "ok"


def test_an_attachment_that_its_own_server_refuses_is_left_out(server):
    place = ["messages", 1, "assistant", "reasoning_content"]
    server.queued = [completion(reasoning_content="Hm."), mistral(place, "Hm.")]
    model = load(server)
    model.chat([*HELLO, model.chat(HELLO).message, *HELLO])
    assert ["Hm." in str(body) for body in server.bodies] == [False, True, False]
