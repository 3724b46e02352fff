"""SkyRL's own config, client and trainer, up to the advantages. Its workers need GPUs."""

import asyncio
import itertools
import logging
import multiprocessing
import pickle
import re
import runpy
import shlex
import typing
from types import SimpleNamespace
from unittest import mock

import pytest
import typing_extensions
from engines import Engine, trained_contexts
from paths import ROOT
from servers import SMOL

pytestmark = pytest.mark.heavy

SMALL = f"""
    memgym.env=Test/Chatter-v0 memgym.seat=none trainer.policy.model.path={SMOL}
    trainer.train_batch_size=3 trainer.policy_mini_batch_size=3 generator.n_samples_per_prompt=3
    trainer.placement.colocate_all=false trainer.enable_ray_gpu_monitor=false
    generator.inference_engine.enable_ray_prometheus_stats=false data.dataloader.num_workers=0
"""


@pytest.fixture(scope="module")
def skyrl():
    """Importing it would change how every later test starts its processes."""
    with mock.patch.object(multiprocessing, "set_start_method"):
        import torch  # noqa: F401 (before the patch)

        # pydantic refuses SkyRL's TypedDict before Python 3.12.
        with mock.patch.object(typing, "TypedDict", typing_extensions.TypedDict):
            import skyrl.backends  # noqa: F401
        from memgym_envs.training.adapters import skyrl_experiment
    return skyrl_experiment


manual = (ROOT / "docs/reference/other-trainers.md").read_text().replace("\\\n", "")
command, *documented = shlex.split(re.search("python -m (.*skyrl.*)", manual)[1])


def configured(skyrl, *words):
    kept = [each for each in documented if not each.startswith("memgym.options")]
    return skyrl.configured([*kept, *SMALL.split(), *words])


@pytest.fixture
def trainer_for(skyrl, server, monkeypatch):
    from skyrl.backends.skyrl_train.inference_servers.remote_inference_client import (
        RemoteInferenceClient,
    )

    monkeypatch.setattr(logging.root, "handlers", [])  # the trainer takes these over
    monkeypatch.setattr(logging.root, "level", logging.root.level)

    def trainer_for(*words):
        run, url = skyrl.MemGymExperiment(configured(skyrl, *words)), server.url[: -len("/v1")]
        client = RemoteInferenceClient(url, [url], 1, tokenizer=run.tokenizer)
        generator = run.get_generator(run.cfg, run.tokenizer, client)
        data = run.train_dataset, run.eval_dataset
        trainer = run.get_trainer(run.cfg, None, run.tokenizer, *data, client, generator, None)
        trainer.dispatch = SimpleNamespace(get_lcm_dp_size=lambda: 2)
        return trainer

    return trainer_for


def finished(trainer, work):
    async def run():
        try:
            return await work
        finally:
            await trainer.inference_engine_client.teardown()

    return asyncio.run(run())


def one_step(trainer):
    """The stages of `RayPPOTrainer.train` that come before the workers."""
    from skyrl.backends.skyrl_train.inference_servers.engine_utils import get_vllm_sampling_params
    from skyrl.train.generators.utils import prepare_generator_input

    sampling = get_vllm_sampling_params(trainer.cfg.generator.sampling_params)
    asked, _ = prepare_generator_input(*trainer.train_dataloader, 3, sampling, "", "train", 1)
    output = finished(trainer, trainer.generate(asked))
    names, returns = output["trajectory_ids"], output["rewards"]
    groups = [name.instance_id for name in names]
    batch = trainer.convert_to_training_input(*trainer.postprocess_generator_output(output, groups))
    batch["values"] = None
    return trainer.compute_advantages_and_returns(batch), names, returns


def test_each_token_is_trained_on_its_own_context_with_its_episodes_advantage(
    trainer_for, server, tokenizer
):
    numbers = itertools.count()
    server.answer = engine = Engine(tokenizer, lambda _: f"Turn {next(numbers)}!")
    batch, names, returns = one_step(trainer_for())
    episodes = {(n.instance_id, n.repetition_id): r for n, r in zip(names, returns, strict=True)}
    assert len(episodes) == 9 and 18 <= len(names) < 45  # rewritten, but not on every turn
    trained = []
    for row, name in enumerate(names):
        ids = batch["sequences"][row][batch["attention_mask"][row].bool()].tolist()
        mask, logprobs = (
            ([0] * len(ids) + batch[key][row].tolist())[-len(ids) :]
            for key in ("loss_mask", "rollout_logprobs")
        )
        trained += trained_contexts(ids, mask, logprobs)
        baseline = sum(episodes[name.instance_id, member] for member in range(3)) / 3
        [advantage] = batch["advantages"][row][batch["loss_mask"][row].bool()].unique()
        assert advantage.item() == pytest.approx(returns[row] - baseline, abs=1e-5)
    assert sorted(trained) == sorted(engine.sampled)
    assert batch["advantages"].any()
    assert sum(path.startswith("/finish_session") for path, _ in server.heads) == 9


def test_lost_episodes_teach_nothing_and_are_no_baseline(trainer_for, server, tokenizer):
    # A reply of odd length breaks the sandbox.
    replies = {"0": ["a", "a", "a"], "1": ["a", "a", "ab"], "2": ["a", "ab", "abcd"]}
    server.answer = Engine(tokenizer, lambda text: replies[re.search(r"chat-(.)", text)[1]].pop())
    trainer = trainer_for("memgym.options={breaks: true, max_steps: 1}")
    batch, names, _ = one_step(trainer)
    taught = (batch["advantages"] * batch["loss_mask"])[: len(names), -1].tolist()
    assert sorted(name.instance_id for name in names) == ["0", "1", "2", "2"]
    assert [name.instance_id for name, a in zip(names, taught, strict=True) if a] == ["2", "2"]
    assert sum(taught) == pytest.approx(0, abs=1e-6)
    assert trainer.all_metrics["memgym/lost_episodes"] == 6
    server.answer = Engine(tokenizer, lambda _: "a")
    with pytest.raises(RuntimeError, match="Every episode ended in sandbox_error"):
        one_step(trainer)


def test_evaluation_plays_the_test_tasks(trainer_for, server, tokenizer):
    server.answer = Engine(tokenizer, lambda _: "```action\nanswer no\n```")
    small = "memgym.options={difficulty: easy, max_steps: 1}", "trainer.dump_eval_results=false"
    trainer = trainer_for("memgym.env=dr", *small)
    trained, tested = (
        set(each.dataframe["task_id"]) for each in (trainer.train_dataset, trainer.eval_dataset)
    )
    assert tested and not trained & tested
    trainer.eval_dataset.dataframe = trainer.eval_dataset.dataframe.select(range(2))
    assert finished(trainer, trainer.eval())["eval/all/avg_score"] == 0
    assert len(server.answer.prompts) == 2


def test_the_documented_command_hands_ray_what_its_workers_can_load(skyrl, monkeypatch):
    monkeypatch.setattr("sys.argv", [command, *documented])
    with (
        mock.patch("skyrl.train.utils.utils.initialize_ray"),
        mock.patch("ray.remote") as remote,
        mock.patch("ray.get"),
    ):
        runpy.run_module(command, run_name="__main__")
    task = remote.return_value
    sent = *task.call_args.args, *task.return_value.remote.call_args.args
    work, config = pickle.loads(pickle.dumps(sent))
    assert (work, config.memgym.options) == (skyrl.run_experiment, {"difficulty": "easy"})
    prompts = pickle.loads(pickle.dumps(skyrl.TrackPrompts(config.memgym)))
    assert prompts[0][2]["task_id"] == "dr-train-0"
    with pytest.raises(ValueError, match="Name the track"):
        skyrl.configured([])


def test_settings_that_would_train_wrongly_are_refused(skyrl):
    for word, said in {
        "generator.step_wise_trajectories=false": "cannot express a rewritten context",
        "trainer.algorithm.dynamic_sampling.type=replace": "each segment for an episode",
        "trainer.algorithm.grpo_norm_by_std=true": "grpo_norm_by_std=False",
        "trainer.algorithm.advantage_estimator=maxrl": "grpo or rloo",
        "generator.apply_overlong_filtering=true": "own generator",
        "memgym.scorrer=lite": "scorrer",
    }.items():
        with pytest.raises(ValueError, match=said):
            configured(skyrl, word)
    assert configured(skyrl, "memgym.scorer=null", "trainer.algorithm.grpo_norm_by_std=true")
