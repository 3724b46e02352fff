"""Work on a real, local Ray cluster."""

import json

import pytest
import ray
from paths import python_path
from worlds import Deadly

import memgym_envs
from memgym_envs import rm
from memgym_envs.harness import ray_cluster
from memgym_envs.harness.labelling.recipes import choose_recipes
from memgym_envs.harness.labelling.run import label_tracks
from memgym_envs.rm.lite.scorer import SHIPPED
from memgym_envs.training import Collector, Completion, Setup, Start
from memgym_envs.utils.journal import Journal
from memgym_envs.wrappers import read_trajectories


@pytest.fixture(scope="module", autouse=True)
def local_cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", python_path())
        ray_cluster.connect("local")
    yield
    ray.shutdown()


@pytest.fixture(autouse=True)
def deadly():
    memgym_envs.register("Test/Deadly-v0", Deadly, reasoner="worlds:EchoReader", budget=2000)


def without_times(results):
    kept = (dict(each) for each in results["episodes"])
    return [each | {"seconds": 0, "recording": None} for each in kept]


def test_bench_equals_a_local_run_though_a_worker_is_killed(tmp_path):
    def bench(name, **options):
        settings = {"fuse": str(tmp_path / "fuse")}
        arguments = ("Test/Deadly-v0", ["window", "summary"], 3, tmp_path / name, settings)
        return memgym_envs.compare(*arguments, scorer=str(SHIPPED), record=True, **options)

    local = bench("local", workers=1)
    (tmp_path / "fuse").touch()
    remote = bench("remote", workers=2, ray="local")
    assert not (tmp_path / "fuse").exists()
    assert without_times(remote) == without_times(local)
    assert len(read_trajectories(tmp_path / "remote")) == len(local["episodes"])


def test_labels_equal_a_local_runs(tmp_path):
    recipes = choose_recipes(["MemGym/DR-v0"], ["outcome"], moments=1)[:1]
    local = label_tracks(recipes, 8, Journal(tmp_path / "local"), workers=1)
    remote = label_tracks(recipes, 8, Journal(tmp_path / "remote"), workers=2, ray="local")
    assert json.dumps(remote) == json.dumps(local)
    assert local[0][0]["rows"]


def collected(tokenizer, ray, **options):
    answer = Completion(tokenizer.encode("```action\nbig 200\n```"))
    setup = Setup("Test/Deadly-v0", {"max_steps": 8, **options}, scorer=str(SHIPPED))
    with Collector(setup, tokenizer, ray=ray) as collector:
        return collector.collect([Start(0), Start(1)], lambda prompts: [answer] * len(prompts))


def test_rollouts_equal_a_local_runs_though_a_worker_is_killed(tmp_path, tokenizer):
    (fuse := tmp_path / "fuse").touch()
    remote = collected(tokenizer, "local", fuse=str(fuse))
    assert not fuse.exists()
    assert remote == collected(tokenizer, None)


def test_workers_shape_by_the_shared_scorer_and_the_setups_arguments(tokenizer):
    saving = '```memory\n{"op": "pin", "step": 1}\n```\n```action\nbig 400\n```'

    def generate(prompts):
        said = (
            saving if "booking code is" in tokenizer.decode(prompts[0]) else "```action\nlook\n```"
        )
        return [Completion(tokenizer.encode(said))]

    def reward(ray, weight):
        setup = Setup("Test/Deadly-v0", {"max_steps": 8}, "both", str(SHIPPED), weight, facts=False)
        with Collector(setup, tokenizer, ray=ray) as collector:
            return collector.collect([Start(0)], generate)[0].reward

    assert reward("local", 0.3) == reward(None, 0.3) > reward(None, 0.1) > 0


def test_a_world_that_cannot_be_played_again_is_lost_and_not_guessed(tmp_path, tokenizer):
    (fuse := tmp_path / "fuse").touch()
    rollouts = collected(tokenizer, "local", fuse=str(fuse), is_steady=False)
    assert sorted(each.end_reason for each in rollouts) == ["sandbox_error", "step_limit"]


def test_errors_come_back_as_they_were_raised(tmp_path):
    with pytest.raises(ValueError, match="invalid literal"):
        ray_cluster.on_ray(int, "local", 1)("x")
    with pytest.raises(Exception, match="nowhere") as remote:
        ray_cluster.SharedScorer(str(tmp_path / "nowhere"))
    with pytest.raises(remote.type):
        rm.load(tmp_path / "nowhere")


def test_the_command_takes_a_clusters_address(memgym, tmp_path):
    address = ray.get_runtime_context().gcs_address
    words = ["bench", "--env", "worlds:echo", "--episodes", 2, "--strategy", "window"]
    memgym(*words, "--ray", address, "--out", "remote")
    memgym(*words, "--workers", 2, "--out", "local")
    remote, local = (
        json.loads((tmp_path / n / "results.json").read_text()) for n in ("remote", "local")
    )
    assert without_times(remote) == without_times(local)
    assert "cannot share --cap" in memgym(*words, "--ray", address, "--cap", 9, status=1)


def test_memrm_gives_a_worker_what_it_gives_here():
    turns = ("Book a table.", "We are four, and would like to sit outside.", "Go on.")
    before = [{"role": "user", "content": text} for text in turns]
    pairs = [(before, [before[0], {"role": "user", "content": "Six guests, indoors."}, before[2]])]
    scorer = rm.load("memrm", "cpu")
    remote = ray.remote(lambda own: own.score(pairs)).remote(scorer)
    assert ray.get(remote) == pytest.approx(scorer.score(pairs), abs=1e-4)
