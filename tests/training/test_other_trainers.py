"""OpenEnv's real client against `memgym serve`, and the agent loop under verl's own classes."""

import asyncio
import contextlib
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from engines import with_template
from openenv.core import GenericEnvClient
from openenv.core.env_client import EnvClient
from paths import ROOT, python_path
from worlds import EchoReader

from memgym_envs.training.text_env import Setup, Start, TextEnv

manual = (ROOT / "docs/reference/other-trainers.md").read_text()


@contextlib.contextmanager
def served(*words, **variables):
    command = [sys.executable, "-m", "memgym_envs", "serve", "--env", "worlds:echo", "--port", "0"]
    variables |= {"PYTHONPATH": python_path()}
    with subprocess.Popen(
        [*command, *words], stdout=subprocess.PIPE, text=True, env=os.environ | variables
    ) as process:
        try:
            yield re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def url():
    with served("--scorer", "lite", "--no-facts", "--cap", "0.5", "--gate", "0.1") as url:
        yield url


def client(url, **options):
    return GenericEnvClient(base_url=url, **options).sync()


def act(command):
    return {"reply": f"```action\n{command}\n```"}


def test_concurrent_episodes_each_equal_one_played_alone(url):
    def play(seed):
        seat = TextEnv(Setup("Test/Echo-v0", scorer="lite", facts=False, cap=0.5, gate=0.1))
        with client(url) as env:
            result, shown, rewrites = env.reset(seed=seed), seat.begin(Start(seed)), 0
            while not result.done:
                action = act(EchoReader()(result.observation))
                result, shown = env.step(action), seat.step(action["reply"])
                seen = result.observation
                assert (seen["messages"], result.reward) == (shown.messages, shown.reward)
                assert seen["rewritten"] == bool(seen["condensations"])
                rewrites += seen["rewritten"]
            assert env.state()["step_count"] == 15
        return rewrites > 0, seen["end_reason"], seen["truncated"]

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(play, range(6))) == {(True, "wrong_answer", False)}


def test_truncation_is_a_field_and_a_bad_call_loses_nothing(url):
    with client(url) as env:
        with pytest.raises(RuntimeError, match="reset"):
            env.step(act("look"))
        with pytest.raises(RuntimeError, match="no task 'task-99'"):
            env.reset(task_id="task-99")
        with pytest.raises(RuntimeError, match="no difficulty 'starter'"):
            env.reset(difficulty="starter")
        assert env.reset(task_id="task-3").observation["info"]["task_id"] == "task-3"
        with pytest.raises(RuntimeError):
            env.step({"reply": 5})
        result = env.step(act("break"))
    assert result.done
    assert result.observation["truncated"]
    assert result.observation["end_reason"] == "sandbox_error"


def test_the_documented_client_outwaits_openenvs_timeout(url, monkeypatch):
    defaults = EnvClient.__init__.__defaults__
    assert defaults.count(60.0) == 1  # which every answer now takes longer than
    hasty = tuple(0 if each == 60.0 else each for each in defaults)
    monkeypatch.setattr(EnvClient.__init__, "__defaults__", hasty)
    with pytest.raises(TimeoutError), client(url) as env:
        env.reset(seed=0)
    code = re.search(r"(?s)```py\n(from openenv.*?)```", manual)[1]
    names = {"my_model": lambda messages: act("answer no")["reply"]}
    exec(code.replace("http://127.0.0.1:8000", url), names)
    assert names["result"].observation["end_reason"] == "wrong_answer"


def test_only_this_machine_or_the_tokens_holder_is_served(url, memgym):
    assert requests.get(f"{url}/health").ok
    assert requests.get(f"{url}/health", headers={"Origin": "http://a.example"}).status_code == 403
    assert "MEMGYM_TOKEN" in memgym("serve", "--host", "0.0.0.0", status=1)
    with served(MEMGYM_TOKEN="sesame") as guarded:
        with pytest.raises(ConnectionError, match="401"), client(guarded):
            pass
        with client(guarded, headers={"Authorization": "Bearer sesame"}) as env:
            assert env.reset(seed=0).observation["messages"]


class Rollouts:
    """In the place of verl's vLLM servers."""

    def __init__(self, tokenizer):
        self.tokenizer, self.asked = tokenizer, []

    async def generate(self, request_id, prompt_ids, sampling_params):
        from verl.workers.rollout.replica import TokenOutput

        ids = self.tokenizer.encode(f"Turn {len(self.asked)}!{self.tokenizer.eos_token}")
        self.asked.append(prompt_ids + ids)
        version = dict.fromkeys(("min_global_steps", "max_global_steps"), len(self.asked))
        return TokenOutput(token_ids=ids, log_probs=[-0.5] * len(ids), extra_fields=version)


def verl_outputs(tokenizer, lengths=(600, 600), shaping=(), algorithm=(), **options):
    """Made as verl's worker makes it, from an entry of `agent_loop_config_path`."""
    import hydra
    from omegaconf import OmegaConf
    from verl.experimental.agent_loop.agent_loop import DictConfigWrap, ToolListWrap

    [entry] = OmegaConf.create(re.search(r"(?s)```yaml\n(.*?)```", manual)[1])
    entry.env, entry.seat, entry.options = "Test/Chatter-v0", "none", options
    entry.update(dict(shaping))
    rollout = dict(zip(("prompt_length", "response_length"), lengths, strict=True))
    config = OmegaConf.create({"actor_rollout_ref": {"rollout": rollout}, "data": {}})
    documented = OmegaConf.from_dotlist(re.findall(r"(?m)^algorithm\.\S+$", manual))
    config.algorithm = {**documented.algorithm, **dict(algorithm)}
    server = Rollouts(tokenizer)

    async def run():
        loop = hydra.utils.instantiate(
            config=entry,
            trainer_config=DictConfigWrap(config),
            server_manager=server,
            tokenizer=tokenizer,
            processor=None,
            hf_model_type="llama",
            dataset_cls=None,
            data_config=DictConfigWrap(config.data),
            tools=ToolListWrap([]),
        )
        return await loop.run({}, uid="u", extra_info={"index": 3, "task_id": "chat-1"})

    return asyncio.run(run()), server.asked


@pytest.mark.parametrize("response_length", [600, 60])
def test_verl_gets_an_output_for_each_segment(tokenizer, response_length):
    outputs, asked = verl_outputs(tokenizer, (600, response_length))
    assert len(outputs) == 5 if response_length == 60 else 1 < len(outputs) < 5
    ends = [
        each.prompt_ids + each.response_ids[: at + 1]
        for each in outputs
        for at, token in enumerate(each.response_ids)
        if each.response_mask[at] and token == tokenizer.eos_token_id
    ]
    assert ends == asked
    assert "chat-1" in tokenizer.decode(outputs[-1].prompt_ids)
    for fields in (each.as_dict() for each in outputs):
        assert fields["rm_scores"][-1] == pytest.approx(outputs[-1].reward_score)
        assert fields["rollout_log_probs"].tolist() == (-0.5 * fields["response_mask"]).tolist()
        versions = [fields["extra_fields"][f"{end}_global_steps"] for end in ("min", "max")]
        assert versions == [1, 5]


def test_verl_gets_nothing_of_a_lost_episode_and_no_prompt_is_cut(tokenizer):
    assert verl_outputs(tokenizer, breaks="always")[0] == []
    with pytest.raises(ValueError, match="max_prompt_length is 50"):
        verl_outputs(tokenizer, (50, 600))
    with pytest.raises(ValueError, match="gate between 0 and 1"):  # so it reached the wrapper
        verl_outputs(tokenizer, shaping={"gate": 2, "cap": 1, "facts": False, "device": "cpu"})
    with pytest.raises(Exception, match="adv_estimator=grpo"):
        verl_outputs(tokenizer, algorithm={"adv_estimator": "gae"})


def test_verl_may_divide_by_the_deviation_only_where_nothing_is_shaped(tokenizer):
    divides = {"norm_adv_by_std_in_grpo": True}
    with pytest.raises(Exception, match="norm_adv_by_std_in_grpo=False"):
        verl_outputs(tokenizer, algorithm=divides)
    assert verl_outputs(tokenizer, shaping={"scorer": None}, algorithm=divides)[0]


def test_verl_gets_one_output_while_qwen3s_context_only_grows(tokenizer):
    outputs, asked = verl_outputs(with_template(tokenizer, "qwen3"), (4000, 4000), budget=4000)
    assert len(asked) == 5
    assert [each.prompt_ids + each.response_ids for each in outputs] == asked[-1:]
