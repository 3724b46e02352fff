"""Memory files that follow a scaffold."""

from typing import TYPE_CHECKING, Any

from memgym_envs.memory_spaces.actions import Call, calls_in, checked_action
from memgym_envs.memory_spaces.hooks import Hooks
from memgym_envs.memory_spaces.protocols import Info, Observation
from memgym_envs.utils.json_files import StrPath
from memgym_envs.wrappers.base import Env, MemoryWrapper, ResetReturn, StepReturn

if TYPE_CHECKING:
    from memgym_envs.memory_spaces.scaffold import Scaffold


class Scaffolded(MemoryWrapper):
    """Creates, prunes and shows memory files as a scaffold says. The policy writes them itself.

    An operation that the scaffold does not list is refused. If the policy takes more than three
    times the scaffold's `turns` memory-only steps in a row, the episode ends as
    `memory_step_limit`. That rule replaces `max_memory_steps`. Spaces and rewards are unchanged.

    Args:
        env: A MemGym environment whose memory no other wrapper manages.
        scaffold: "plain", "tuned", or the path of a scaffold file. "default" is the tuned scaffold
            on a track that has one, as the games do, and otherwise the plain one.
        hooks: Whether a scaffold's own code may run, in the sandbox. If this is false, a scaffold
            that holds code is refused.
    """

    def __init__(
        self, env: Env, scaffold: "StrPath | Scaffold" = "default", hooks: bool = False
    ) -> None:
        # pydantic is slow to import, and most programs need no scaffold.
        from memgym_envs.memory_spaces.scaffold import Scaffold, find_scaffold, read_scaffold
        from memgym_envs.memory_spaces.strategies.scaffolded import ScaffoldStrategy
        from memgym_envs.wrappers.scaffold_hook import SandboxedHook

        super().__init__(env, scaffold=scaffold, hooks=hooks)
        self._check_sole_manager()
        if not isinstance(scaffold, Scaffold):
            scaffold = read_scaffold(find_scaffold(scaffold, self._core.track.scaffolds))
        if scaffold.memory.hook and not hooks:
            raise ValueError(
                "This scaffold holds code, as memory.hook. To run that in the sandbox, pass "
                "hooks=True, name it files(PATH, hooks=True), or give evolve --hooks."
            )
        self.scaffold = scaffold
        self._hook = SandboxedHook(scaffold.memory.hook) if scaffold.memory.hook else None
        self._upkeep = ScaffoldStrategy(scaffold.memory, self._hook)
        self._idle = 0
        self._most_idle = 3 * scaffold.memory.turns  # LOG, PLAN, and a second model's PLAN

    def hooks(self) -> Hooks:
        return Hooks(self._upkeep, max_memory_steps=self._most_idle * self._core.max_steps)

    def reset(self, **options: Any) -> ResetReturn:
        self._idle = 0
        if self._hook:
            self._hook.failure = ""
        return super().reset(**options)

    def step(self, action: Any) -> StepReturn:
        checked = checked_action(action)
        calls = calls_in(checked)
        if (allowed := list(map(self._allowed, calls))) != calls:
            checked |= {"memory": [], "task": "", "calls": allowed}
        self._upkeep.acted = any("task" in call for call in calls)
        self._idle = 0 if self._upkeep.acted else self._idle + 1
        obs, reward, terminated, truncated, info = super().step(checked)
        if self._hook and self._hook.failure:
            info = info | {"hook_error": self._hook.failure}
        if self._idle > self._most_idle and not info["end_reason"]:
            truncated, info = True, info | {"end_reason": "memory_step_limit"}
        return obs, reward, terminated, truncated, info

    def _allowed(self, call: Call) -> Call:
        operations = self.scaffold.memory.operations
        if "memory" not in call or call["memory"].get("op") in operations:
            return call
        refused = call.copy()
        del refused["memory"]
        return refused | {"error": f"memory failed: The operations are {', '.join(operations)}."}

    def close(self) -> None:
        if self._hook:
            self._hook.close()
        self.env.close()

    def save_state(self) -> Any:
        return self.scaffold, self._idle, self._upkeep.task_steps, self._hook and self._hook.failure

    def load_state(self, state: Any, obs: Observation, info: Info) -> ResetReturn:
        if state[0] != self.scaffold:
            raise ValueError("The snapshot was taken under another scaffold.")
        _, self._idle, self._upkeep.task_steps, failure = state
        if self._hook:
            self._hook.failure = failure
        return obs, info
