"""Every SWE task, on this machine: its FAIL_TO_PASS tests pass with the fix, and not without."""

from concurrent.futures import ThreadPoolExecutor

from parts.report import arguments, finish
from rich.progress import track

from memgym_envs.sandbox import choose_backend
from memgym_envs.tracks.swe.tasks import load_tasks
from memgym_envs.tracks.swe.workspace import run_tests, tests_that, with_bugs

if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--tasks", help="a task file, in place of the default set")
    parser.add_argument("--sandbox", default="auto")
    options = parser.parse_args()
    tasks, backend = load_tasks(options.tasks), choose_backend(options.sandbox)

    def passed(task, bugs):
        report = run_tests(task.source, with_bugs(task.source, bugs), task.test_files, backend, 300)
        return tests_that("passed", report)

    def is_sound(task):
        failing = set(task.FAIL_TO_PASS)
        return failing <= passed(task, ()) and not failing <= passed(task, task.bugs)

    with ThreadPoolExecutor(2) as pool:
        sound = list(track(pool.map(is_sound, tasks.values()), total=len(tasks)))
    unsound = [name for name, ok in zip(tasks, sound, strict=True) if not ok]
    figures = {"tasks": len(tasks), "sandbox": backend, "unsound": unsound}
    finish(figures, {"every task is sound": not unsound}, options.json)
