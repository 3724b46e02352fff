"""Memory files that follow a scaffold."""

from typing import TYPE_CHECKING, Any

from memgym_envs.memory_spaces.actions import Call, calls_in, checked_action
from memgym_envs.memory_spaces.protocols import Info, Observation
from memgym_envs.utils.json_files import StrPath
from memgym_envs.wrappers.base import Env, MemoryWrapper, Start, Step

if TYPE_CHECKING:
    from memgym_envs.memory_spaces.scaffold import Scaffold


class Scaffolded(MemoryWrapper):
    """Makes, prunes and shows the scaffold's files, and refuses the operations that it lacks.

    `scaffold` is "plain", "tuned" or a file's path. The policy writes and reads by itself.
    A scaffold that holds code is refused, unless `hooks` lets that run in the sandbox.
    """

    def __init__(
        self, env: Env, scaffold: "StrPath | Scaffold" = "plain", hooks: bool = False
    ) -> None:
        # pydantic is slow to import, and most programs need no scaffold.
        from memgym_envs.memory_spaces.scaffold import Scaffold, find_scaffold, read_scaffold
        from memgym_envs.memory_spaces.strategies.scaffolded import ScaffoldStrategy
        from memgym_envs.wrappers.scaffold_hook import SandboxedHook

        super().__init__(env, scaffold=scaffold, hooks=hooks)
        if self._core.memory.strategy is not None:
            raise TypeError("Use one of Scaffolded and ManagedMemory.")
        if not isinstance(scaffold, Scaffold):
            spec = env.unwrapped.spec
            scaffold = read_scaffold(find_scaffold(scaffold, spec.id if spec else ""))
        if scaffold.memory.hook and not hooks:
            raise ValueError(
                "This scaffold holds code, as memory.hook. To run that in the sandbox, pass "
                "hooks=True, name it files(PATH, hooks=True), or give evolve --hooks."
            )
        self.scaffold = scaffold
        self._hook = SandboxedHook(scaffold.memory.hook) if scaffold.memory.hook else None
        self._upkeep = self._core.memory.strategy = ScaffoldStrategy(scaffold.memory, self._hook)
        self._idle = 0
        self._most_idle = 3 * scaffold.memory.turns  # LOG, PLAN, and a second model's PLAN
        self._core.max_memory_steps = self._most_idle * self._core.max_steps

    def reset(self, **options: Any) -> Start:
        self._idle = 0
        if self._hook:
            self._hook.failure = ""
        return self.env.reset(**options)

    def step(self, action: Any) -> Step:
        checked = checked_action(action)
        calls = calls_in(checked)
        if (allowed := list(map(self._allowed, calls))) != calls:
            checked |= {"memory": [], "task": "", "calls": allowed}
        self._upkeep.acted = any("task" in call for call in calls)
        self._idle = 0 if self._upkeep.acted else self._idle + 1
        obs, reward, terminated, truncated, info = self.env.step(checked)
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

    def load_state(self, state: Any, obs: Observation, info: Info) -> Start:
        if state[0] != self.scaffold:
            raise ValueError("The snapshot was taken under another scaffold.")
        _, self._idle, self._upkeep.task_steps, failure = state
        if self._hook:
            self._hook.failure = failure
        return obs, info
