"""The two examples, with embedded reasoners as their models."""

import json
import re
import runpy

import gymnasium as gym
import pytest
from paths import ROOT
from served_reasoners import serving
from worlds import EchoReader

from memgym_envs import compare, models, read_episodes
from memgym_envs.agents.amemgym import AMemGymReader
from memgym_envs.agents.swe import SweFollower
from memgym_envs.harness.model_roles import ModelRoles
from memgym_envs.harness.outside.agents import OutsideAgent
from memgym_envs.harness.runs import EpisodeJob, Recording, play_episode
from memgym_envs.memory_spaces.tokens import estimate_tokens

pytestmark = pytest.mark.heavy


@pytest.fixture
def bench(server, tmp_path):
    def bench(example, env_id, **options):
        agents = {"mine": runpy.run_path(ROOT / "examples" / example)["make"]}
        how = {"model": f"m@{server.url}", "noise": False, "record": True, "workers": 1}
        results = compare(env_id, [], 1, tmp_path, options, agents=agents, **how)
        [recorded] = read_episodes(tmp_path / "episodes" / results["episodes"][-1]["recording"])
        return results["rows"], recorded

    return bench


def test_the_guides_agent_plays(server, tmp_path):
    [code] = re.findall(
        r"(?s)```python\n(.*?)```", (ROOT / "docs/guides/score-your-agent.md").read_text()
    )
    exec(code, guide := {})
    server.answer = serving(EchoReader())
    how = {"agents": [guide["make"]], "model": f"m@{server.url}", "noise": False}
    *_, mine = compare("Test/Echo-v0", [], 1, tmp_path, {"budget": 20_000}, **how)["rows"]
    assert (mine["strategy"], mine["steps"], mine["write_failure"]) == ("make", 15, 1)
    assert mine["events"] > 0 == mine["figures"]["requests_over_budget"]


def test_langchains_summaries_are_events_and_its_summariser_is_the_writer(bench, server):
    summaries = []

    def summarise(request):
        summaries.append(f"Note {len(summaries)}: the code is " + re.findall(r"ZX\d+Q", request)[0])
        return summaries[-1]

    server.answer = serving(EchoReader(), summarise)
    (none, _, mine), recorded = bench("langchain_agent.py", "Test/Echo-v0", budget=1800)
    assert (none["score"], mine["score"]) == (0, 1)
    events = [e for step in recorded.recording.steps for e in step["info"]["condensations"]]
    assert 0 < len(events) == len(summaries) == mine["usage"]["writer"]["calls"]
    found = [(event["cause"], event["summary"].split("\n")[-1]) for event in events]
    assert found == [("strategy", each) for each in summaries]
    assert mine["p_safe"] is not None and mine["writer_tokens"] > 0
    replayed = [frame.step for frame in recorded.as_recorded(estimate_tokens) if frame.losses]
    assert replayed == [event["step"] for event in events]


def test_langchain_keeps_no_question_that_is_off_the_record(bench, server):
    server.answer = serving(AMemGymReader())
    options = {"difficulty": "paper", "periods": 2, "questions": 2, "budget": 20_000}
    (_, full, mine), recorded = bench("langchain_agent.py", "MemGym/AMemGym-v0", **options)
    assert mine["score"] == full["score"] > 0.5 and mine["events"] == 0
    asked = [s["whole"][-1]["content"] for s in recorded.recording.steps if s.get("off_record")]
    own = [body["messages"] for body in server.bodies if "tools" not in body]
    assert len(asked) >= 4 and len(own) == mine["steps"]
    assert [prompt[-1]["content"] for prompt in own if prompt[-1]["content"] in asked] == asked
    assert not any(each["content"] in asked for prompt in own for each in prompt[:-1])


def test_mini_swe_agent_repairs_a_repository(server, shop_tasks, tmp_path):
    options = {"tasks": str(shop_tasks), "split": "all", "tickets": 1}
    agent = OutsideAgent(runpy.run_path(ROOT / "examples/mini_swe_agent.py")["make"])
    with gym.make("MemGym/SWE-v0", **options) as env:
        answer = serving(SweFollower(env.unwrapped.track))

        def past_its_preamble(body):
            system, task, *steps = body["messages"]
            statement = re.search(r"(?s)\[step 0\].*", task["content"])[0]
            return answer(body | {"messages": [system, task | {"content": statement}, *steps]})

        server.answer, roles = past_its_preamble, ModelRoles(models.load(f"m@{server.url}"))
        job = EpisodeJob("MemGym/SWE-v0", "mine", env.unwrapped.task_ids[0], 0)
        episode = play_episode(job, options, Recording(tmp_path), "lite", roles, agent)
    assert (episode["score"], episode["steps"], episode["p_safe"]) == (1, len(server.bodies), [])
    assert episode["usage"].keys() == {"reasoner"}
    assert episode["tokens"] == episode["usage"]["reasoner"]["prompt_tokens"]
    # Its outputs are wrapped in JSON, and replay still has each step whole.
    [recorded] = read_episodes(tmp_path)
    outputs = [json.loads(step[1]["content"])["output"] for step in recorded.steps[1:-1]]
    assert outputs and all(text.startswith(f"[step {n}]") for n, text in enumerate(outputs, 1))
