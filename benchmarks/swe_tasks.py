"""Every SWE task, on this machine: the reference fix must score 1, and no fix must score 0."""

from concurrent.futures import ThreadPoolExecutor

from report import arguments, finish
from rich.progress import track

from memgym_envs.sandbox import choose_backend
from memgym_envs.tracks.swe.grading import grade
from memgym_envs.tracks.swe.tasks import load_tasks
from memgym_envs.tracks.swe.workspace import with_bugs

if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--tasks", help="a task file, in place of the default set")
    parser.add_argument("--sandbox", default="auto")
    options = parser.parse_args()
    tasks, backend = load_tasks(options.tasks), choose_backend(options.sandbox)

    def is_sound(task):
        versions = (with_bugs(task.source, bugs) for bugs in ((), task.bugs))
        try:
            endings = [grade(task, files, backend, 300, False).end_reason for files in versions]
        except RuntimeError:
            return False
        return endings == ["solved", "wrong_answer"]

    with ThreadPoolExecutor(2) as pool:
        sound = list(track(pool.map(is_sound, tasks.values()), total=len(tasks)))
    unsound = [name for name, ok in zip(tasks, sound, strict=True) if not ok]
    figures = {"tasks": len(tasks), "sandbox": backend, "unsound": unsound}
    finish(figures, {"every task is sound": not unsound}, options.json)
