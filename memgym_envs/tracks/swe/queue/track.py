"""The SWE world as a long piece of work."""

import random
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from memgym_envs.episode import whole_number
from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.sandbox import SandboxError
from memgym_envs.track import Outcome, Track
from memgym_envs.tracks.swe.queue.plan import PRESETS, QueueSettings, Ticket, plan_queue
from memgym_envs.tracks.swe.queue.workspaces import UNCHANGED, TicketWorkspaces
from memgym_envs.tracks.swe.shell_track import ShellTrack

MAX_TICKETS = 100
SHORT_RENAME = "Add the new name of `{f}`"
_CLOSING = ("solved", "wrong_answer", "tests_timeout", "patch_failed")  # only the ticket


class _Progress(NamedTuple):
    marks: tuple[float, ...] = ()  # of the closed tickets
    actions: int = 0
    ticket_actions: int = 0
    missed: Sequence[Fact] = ()  # what the ticket that has just failed needed
    is_open: bool = False  # a workspace is made at its ticket's first command


class QueueTrack(Track):
    """`MemGym/SWE-v0`: work through a queue of tickets on one real Python repository.

    A ticket is a bug, a removed function body or a small change of behaviour, and each has a fresh
    workspace. Between tickets the team sends decisions and measurements, which are shown once.
    The changes rest on some of them. A command is a line for bash, in which `ticket` shows the open
    ticket, or `submit` on its own, which grades that ticket and opens the next.

    Rewards: Each `submit` pays its ticket's share, so the return is the share of tickets solved.

    Endings: `solved` if all were, or else `wrong_answer`. `tampered` and `sandbox_wrecked` end the
    queue early, and so does `sandbox_error`, which is not scored.

    Args:
        workspaces: The track that runs the tickets. `gym.make` builds it from its other arguments,
            which are those of `SweTrack` or `DockerSweTrack`.
        difficulty: "starter" or "standard": a preset for the arguments below, and for how much the
            team says.
        tickets: How many there are. With 1, the id makes a single task of that track instead.
        ticket_steps: The commands after which a ticket closes unsolved.
    """

    runs_code, tools, summary_fields = True, ShellTrack.tools, ("Decisions", "Code", "Open ticket")
    difficulties, quit_commands = tuple(PRESETS), ("submit",)
    example = (
        "Ticket 1 of 2\nAdd the line `hello = greet` to demo.py.",
        "echo 'hello = greet' >> demo.py",
    )

    def __init__(
        self,
        workspaces: TicketWorkspaces[Any],
        difficulty: str = "standard",
        tickets: int | None = None,
        ticket_steps: int | None = None,
    ) -> None:
        super().__init__(workspaces.split)
        self.workspaces = workspaces
        given = {"tickets": tickets, "ticket_steps": ticket_steps}
        self._given: dict[str, Any] = {
            name: whole_number(name, value, 1) for name, value in given.items() if value is not None
        }
        longest = PRESETS["standard"]._replace(**self._given)
        if longest.tickets > MAX_TICKETS:
            raise ValueError(f"tickets must be at most {MAX_TICKETS}, not {tickets}.")
        self.max_steps = longest.tickets * longest.ticket_steps
        self.set_difficulty(difficulty)
        self.instructions = (
            f"You are working through a queue of tickets on the Python repository at "
            f"{workspaces.folder}. Each action is a command for one bash shell. `ticket` shows the "
            "open ticket. `submit`, on its own, hands it in for good and opens the next in a fresh "
            "workspace, so no file or edit carries over. Changes to tests are discarded. Between "
            "tickets the team sends messages, which are shown once and are in no file. Later "
            "tickets rely on some of them without repeating them, and you cannot tell which. "
            "Where two disagree, the later one holds."
        )
        self._planned: tuple[object, list[Ticket]] = None, []

    @property
    def task_ids(self) -> Sequence[str]:
        """A queue has the id of the task that it starts from."""
        return self.workspaces.task_ids

    @property
    def _settings(self) -> QueueSettings:
        return PRESETS[str(self.difficulty)]._replace(**self._given)

    @property
    def queue(self) -> Sequence[Ticket]:
        return self._planned[1]

    def start(self, task_id: str, seed: int) -> str:
        self.restore(task_id, seed, (_Progress(), None))
        self._open()  # so that a sandbox which cannot start shows at `reset`
        return (
            f"Task {task_id}\nThere are {len(self.queue)} tickets on "
            f"{self.workspaces.repository(task_id)}, and each counts the same. A ticket "
            f"{'is handed in' if self._settings.spells_out else 'closes unsolved'} after "
            f"{self._settings.ticket_steps} commands. Start with: ticket"
        )

    def task_contents(self) -> Any:
        texts = [each.repair and self.workspaces.statement(each.repair) for each in self.queue]
        requests = [each.change and each.change.request for each in self.queue]
        return [self.queue, texts, requests, self.workspaces.task_contents()]

    def snapshot(self) -> tuple[_Progress, Any]:
        return self._progress, self.workspaces.snapshot() if self._progress.is_open else None

    def restore(self, task_id: str, seed: int, state: tuple[_Progress, Any]) -> None:
        if self._planned[0] != (key := (task_id, seed, self._settings)):
            rng, settings = random.Random(f"{task_id} {seed}"), self._settings
            repairs = self.workspaces.repairs(task_id, settings.tickets, rng)
            functions = self.workspaces.functions(task_id)
            self._planned = key, plan_queue(repairs, functions, settings, rng)
        self._task_id, self._progress = task_id, state[0]
        if self._progress.is_open:
            self._open(state[1])
        else:
            self.workspaces.leave()

    def _open(self, state: Any = None) -> None:
        ticket = self.queue[len(self._progress.marks)]
        workspace = ticket.repair or self.workspaces.base(self._task_id)
        if state is None:
            self.workspaces.start(workspace, 0)
        else:
            self.workspaces.restore(workspace, 0, state)
        self.workspaces.change = ticket.change
        script = f"#!/bin/sh\nprintf '%s\\n' {shlex.quote(self._ticket_text())}\n"
        self.workspaces.share("bin/ticket", script.encode(errors="replace"))
        self._progress = self._progress._replace(is_open=True)

    def _ticket_text(self) -> str:
        ticket = self.queue[number := len(self._progress.marks)]
        heading = f"Ticket {number + 1} of {len(self.queue)}"
        if not ticket.change:
            return f"{heading} ({ticket.repair})\n{self.workspaces.statement(ticket.repair)}"
        if not self._settings.spells_out:
            return f"{heading}\n{ticket.change.request}"
        path, name = ticket.change.function.path, ticket.change.function.name
        request = f"{heading}\n{SHORT_RENAME.format(f=name)}"
        if number:
            return f"{request}, with: echo 'NEW = {name}' >> {path}"
        # A first reward that takes no memory, and an example for the others.
        return f"{request}. Run:\n```bash\necho '{ticket.change.values[0]} = {name}' >> {path}\n```"

    def act(self, command: str) -> Outcome:
        progress, submits = self._progress, command.strip() == "submit"
        self._progress = progress._replace(
            actions=progress.actions + 1, ticket_actions=progress.ticket_actions + 1, missed=()
        )
        is_last = self._progress.ticket_actions >= self._settings.ticket_steps
        needed = self._needs_now(self._progress.actions) if submits or is_last else ()
        if not (progress.is_open or submits):
            try:
                self._open()
            except OSError as error:  # nothing of the agent's is left to have caused it
                raise SandboxError(str(error)) from error
        outcome = self.workspaces.act(command) if self._progress.is_open else UNCHANGED
        if is_last and not outcome.end_reason and self._settings.spells_out:
            outcome = self.workspaces.act("submit")  # small models forget to
        elif is_last and not outcome.end_reason:
            outcome = Outcome(f"{outcome.text}\nIts commands are used up.", 0.0, "wrong_answer")
        if outcome.end_reason in _CLOSING:
            outcome = self._close(outcome, needed)
        elif outcome.end_reason:
            self._progress = self._progress._replace(is_open=False)
        elif self._settings.spells_out and command.strip() != "ticket":
            hint = "Now run:\n```bash\nsubmit\n```" if ">>" in command else self._ticket_text()
            outcome = outcome._replace(text=f"{outcome.text}\n{hint}")
        unread = "" if progress.actions else self.queue[0].messages
        return outcome._replace(text=f"{unread}\n\n{outcome.text}".lstrip("\n"))

    def _close(self, graded: Outcome, needed: Sequence[Fact]) -> Outcome:
        self.workspaces.leave()
        marks, count = (*self._progress.marks, graded.reward), len(self.queue)
        is_solved = graded.end_reason == "solved"
        self._progress = _Progress(marks, self._progress.actions, 0, () if is_solved else needed)
        reward = sum(marks) / count - sum(marks[:-1]) / count  # so that they add up to exactly 1
        verdict = f"{graded.text} Ticket {len(marks)} is closed{'' if is_solved else ' unsolved'}."
        if len(marks) == count:
            ending = "solved" if sum(marks) == count else "wrong_answer"
            return Outcome(f"{verdict} {marks.count(1)} of {count} were solved.", reward, ending)
        parts = verdict, self.queue[len(marks)].messages, self._ticket_text()
        return Outcome("\n\n".join(filter(None, parts)), reward)

    @property
    def declares_facts(self) -> bool:
        return self.workspaces.declares_facts

    def _needs_now(self, action: int) -> list[Fact]:
        """Those of the open ticket, which any action may hand in."""
        if (number := len(self._progress.marks)) == len(self.queue):
            return []
        facts = [each.fact(number) for each in self.queue[number].needs]
        if self._progress.is_open:
            own = self.workspaces.facts()
            facts += [each._replace(id=f"ticket{number + 1}.{each.id}") for each in own]
        return [each._replace(needed_at=action) for each in facts]

    def facts(self) -> Sequence[Fact]:
        done, actions = len(self._progress.marks), self._progress.actions
        later = [
            each.fact(number)
            for number, ticket in enumerate(self.queue)
            for each in ticket.needs
            if each.before <= done < number
        ]
        return [*self._progress.missed, *self._needs_now(actions + 1), *later] if actions else []

    def info(self) -> Mapping[str, Any]:
        marks = self._progress.marks
        return {"tickets_closed": len(marks), "tickets_solved": marks.count(1)}

    def figures(self) -> Mapping[str, Any]:
        marks, shares = (*self._progress.marks, *[0.0] * len(self.queue)), {}
        for name, is_change in (("repairs_solved", False), ("changes_solved", True)):
            own = [marks[n] for n, each in enumerate(self.queue) if bool(each.change) == is_change]
            shares[name] = sum(own) / len(own) if own else None
        return shares

    def grade_reference(self, task_id: str, fixed: bool) -> Outcome:
        """Of the whole task with that id."""
        self.workspaces.change = None
        return self.workspaces.grade_reference(task_id, fixed)

    def diagnostics(self) -> Mapping[str, str]:
        return self.workspaces.diagnostics()

    def close(self) -> None:
        self.workspaces.close()
