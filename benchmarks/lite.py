"""How well `lite` judges drops in real logs of tasks that it never saw."""

from report import arguments, finish, log_folder

from memgym_envs import rm
from memgym_envs.harness.labels import label
from memgym_envs.rm.lite import SHIPPED
from memgym_envs.rm.metrics import evaluate
from memgym_envs.rm.training import train

# The features and settings were chosen on the airline tasks below this one.
FIRST_TEST_TASK = 20


def is_test(row):
    return row.source == "tau-bench" and int(row.task) >= FIRST_TEST_TASK


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--recordings", help="SWE episodes to train on too: runs/lite/episodes")
    options = parser.parse_args()
    sources = [log_folder(), *filter(None, [options.recordings])]
    model = train([row for row in label(sources) if not is_test(row)])
    unseen = list(filter(is_test, label([log_folder()], drops=100, seed=1)))
    report = evaluate(unseen, model.score([(row.before, row.after) for row in unseen]))
    figures = {"test_tasks": report, "size_bytes": SHIPPED.stat().st_size}
    figures |= {
        f"shipped, {name}": part for name, part in rm.load().card["held_out_by_task"].items()
    }
    targets = {
        "AUROC reaches 0.85": report["auroc"] >= 0.85,
        "it beats every baseline": report["auroc"] > max(report["baselines"].values()),
        "it is under 2 MB": figures["size_bytes"] < 2_000_000,
    }
    finish(figures, targets, options.json)
