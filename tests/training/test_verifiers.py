"""verifiers' own loader, proxy, renderers and graph, in front of a scripted engine."""

import asyncio
import copy
import importlib.util
import re
import sys
import tomllib
from importlib.machinery import ModuleSpec

import pytest
from engines import Engine, trained_contexts, with_template
from paths import ROOT
from servers import SMOL, echo_player

from memgym_envs.memory_spaces import with_example_turns
from memgym_envs.models.backend import alternating
from memgym_envs.training.text_env import Setup, Start, TextEnv

pytestmark = pytest.mark.heavy


@pytest.fixture
def vf(tmp_path, monkeypatch):
    import verifiers.v1 as vf

    monkeypatch.syspath_prepend(ROOT)
    # Its own tasksets, which it looks through first, need a newer mcp than OpenEnv allows.
    none = importlib.util.module_from_spec(ModuleSpec("tasksets", None, is_package=True))
    monkeypatch.setitem(sys.modules, "verifiers.v1.tasksets", none)
    monkeypatch.setattr("verifiers.v1.runtimes.subprocess.CACHE_DIR", tmp_path)
    return vf


@pytest.fixture(scope="module")
def qwen3(tokenizer, tmp_path_factory):
    """A folder with a tokenizer that has Qwen3's template and marks."""
    own = with_template(copy.deepcopy(tokenizer), "qwen3")
    own.add_tokens(
        [f"<{end}{n}>" for n in ("think", "tool_call", "tool_response") for end in ("", "/")]
    )
    own.unk_token = None  # it is <|endoftext|>, which the renderer would then take for missing
    own.save_pretrained(folder := tmp_path_factory.mktemp("qwen3"))
    return own, str(folder)


def load(vf, setup, **others):
    manual = tomllib.loads(
        re.search(
            r"(?s)```toml\n(.*?)```", (ROOT / "docs/reference/other-trainers.md").read_text()
        )[1]
    )
    [source] = manual["orchestrator"]["train"]["source"]
    source["env"]["taskset"]["setup"] |= {"env": "Test/Echo-v0", "options": {}} | setup
    return vf.load_environment(vf.resolve_env_config(source["env"] | others))


def play(vf, env, server, model=SMOL, kind=None, **client):
    client = (kind or vf.TrainClientConfig)(base_url=server.url, api_key_var="NO_KEY", **client)

    async def run():
        async with env.serving():
            [task] = env.taskset.skip(1).take(1)
            return await env.run_episode(task, vf.ModelContext(model, client))

    [trace] = asyncio.run(run()).traces
    return trace


def act(command):
    return f"```action\n{command}\n```"


def scripted(tokenizer, script):
    left = iter(script)
    return Engine(tokenizer, lambda _: next(left))


NOTE = '```memory\n{"op": "condense", "first": 2, "last": 2, "summary": "It is QX7431."}\n```'
# Qwen3's renderer cuts this from the reply, and would keep it in the next prompt.
ASIDE = f"{act('look')}\n<tool_call>an aside</tool_call>"
SCRIPT = [act("look"), act("big 90"), NOTE, ASIDE, act("big 2000"), act("look"), act("answer no")]


@pytest.mark.parametrize("renderer", ["default", "qwen3"])
def test_each_token_is_trained_on_the_environments_prompt(vf, server, tokenizer, qwen3, renderer):
    tokenizer, model = qwen3 if renderer == "qwen3" else (tokenizer, SMOL)
    settings = {"name": renderer} | ({"enable_thinking": False} if renderer == "qwen3" else {})
    server.answer = engine = scripted(tokenizer, SCRIPT)
    trace = play(vf, load(vf, {}), server, model, renderer=settings)
    assert trace.ok, trace.errors
    assert 2 < len(trace.branches) < len(SCRIPT)
    trained = {
        tuple(context)
        for branch in trace.branches
        for context in trained_contexts(branch.token_ids, branch.sampled_mask, branch.logprobs)
    }
    assert trained == set(map(tuple, engine.sampled))

    seat = TextEnv(Setup("Test/Echo-v0", scorer="auto"))
    steps = [seat.begin(Start(1, "task-1")), *map(seat.step, SCRIPT)]
    for step, prompt in zip(steps, engine.prompts, strict=False):
        turns = alternating(with_example_turns(step.messages))
        expected = tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
        assert prompt.replace("<think>\n\n</think>\n\n", "") == expected
    assert trace.reward == pytest.approx(sum(step.reward for step in steps))
    assert trace.rewards["memrm_reward"].value < 0 == trace.rewards["task_reward"].value


@pytest.mark.parametrize("renderer", ["default", "qwen3"])
def test_reasoning_is_not_kept_and_an_open_fence_is_run(vf, server, qwen3, renderer):
    script = ["<think>\nPonder.\n</think>\n\n```action\nhi", act("answer no")]
    server.answer = engine = scripted(qwen3[0], script)
    trace = play(vf, load(vf, {"scorer": None}), server, qwen3[1], renderer={"name": renderer})
    assert "You said: HI" in engine.prompts[1] and "Ponder" not in engine.prompts[1]
    assert len(trace.branches) == 2


def test_a_chat_endpoint_is_evaluated(vf, server):
    def whole_answer(body):
        [choice] = echo_player(body)[1]["choices"]
        head = {"id": "c", "object": "chat.completion", "created": 0, "model": body["model"]}
        return 200, head | {"choices": [choice | {"index": 0}]}

    server.answer = whole_answer
    env = load(vf, {"options": {"budget": 9000}, "scorer": None, "env": "worlds:echo"})
    trace = play(vf, env, server, "any", vf.EvalClientConfig)
    assert trace.ok, trace.errors
    assert (trace.reward, trace.info["end_reason"], len(trace.branches)) == (1, "solved", 1)


def test_a_lost_episode_fails_and_one_cut_short_keeps_what_it_earned(vf, server, tokenizer):
    server.answer = scripted(tokenizer, [act("break"), *SCRIPT])
    lost = play(vf, load(vf, {}), server)
    assert (lost.ok, lost.last_error.type) == (False, "SandboxError")
    cut = play(vf, load(vf, {}, agent={"max_turns": 3}), server)
    assert (cut.ok, cut.stop_condition) == (True, "max_turns")
    assert cut.reward < 0


def test_what_cannot_follow_a_rewrite_is_refused(vf):
    with pytest.raises(ValueError, match="no other can follow a rewritten context"):
        load(vf, {}, agent={"harness": {"id": "null"}})
    with pytest.raises(ValueError, match=r"Leave out agent\.runtime"):
        load(vf, {}, agent={"runtime": {"type": "docker"}})
    with pytest.raises(ValueError, match="Name the track"):
        list(load(vf, {}, taskset={"id": "memgym-verifiers"}).taskset)
    with pytest.raises(ValueError, match="scorrer"):
        load(vf, {"scorrer": "lite"})
