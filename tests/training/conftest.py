import pytest
from servers import tiny
from typer.testing import CliRunner

from memgym_envs.cli import app
from memgym_envs.training.memcalib_batches import MemCalibBatches
from memgym_envs.training.settings import TrainingSettings


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    from random_models import TINY_QWEN3

    answers = MemCalibBatches(TrainingSettings())
    texts = [answers.row(task).prompt_without() for task in answers.task_ids[:20]]
    # On a CPU, TRL's time goes with the size of the vocabulary.
    return tiny(tmp_path_factory.mktemp("qwen3"), texts=texts, **TINY_QWEN3)


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Like `memgym`, in this process, which has torch imported already. Errors are raised."""

    def command(*words):
        done = CliRunner().invoke(app, " ".join(map(str, words)).split(), catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.output

    monkeypatch.chdir(tmp_path)
    return command
