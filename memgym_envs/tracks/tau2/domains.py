"""tau2's domain environments, made without reading, validating or copying a whole database."""

import copy
import functools
from typing import Any

from memgym_envs.memory_spaces.messages import Message
from memgym_envs.tracks.tau2.upstream import data_folder, module
from memgym_envs.utils.json_files import FormatError

DOMAINS = ("airline", "retail", "telecom", "mock")
SOLO_DOMAINS = ("telecom", "mock")
_LARGE = ("airline", "retail")  # their databases are megabytes, in tables of records by id


class _Table(dict[str, Any]):
    """Shares its records until one is fetched by id, as every tool does before it writes."""

    def __init__(self, shared: dict[str, Any]) -> None:
        super().__init__(shared)
        self._shared = shared

    def __getitem__(self, key: str) -> Any:
        if (record := super().__getitem__(key)) is self._shared.get(key):
            record = self[key] = copy.deepcopy(record)
        return record

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401


def _hash_of_changes(kit: Any, shared: Any) -> Any:
    """Equal for two databases exactly when tau2's hashes of the whole of each are."""
    digest = module("utils").get_pydantic_hash
    changes = {}
    for name, table in kit.db:
        before = getattr(shared, name)
        changes[name] = dict.fromkeys(before.keys() - table.keys(), "deleted") | {
            key: digest(record)
            for key, record in table.items()
            if record is not before.get(key)
            and (key not in before or digest(record) != digest(before[key]))
        }
    return module("utils").get_dict_hash(changes)


def _number_new_bills(kit: Any) -> None:
    """tau2 names a new draft bill at random, so that no replay of the call would match it."""
    charge = kit._apply_one_time_charge

    def numbered(customer_id: str, *arguments: Any, **named: Any) -> Any:
        bills, count = kit.db.bills, len(kit.db.bills)
        answer = charge(customer_id, *arguments, **named)
        if len(bills) > count:
            customer = kit.get_customer_by_id(customer_id)
            bills[-1].bill_id = customer.bill_ids[-1] = f"B{count:08x}"
        return answer

    kit._apply_one_time_charge = numbered


@functools.cache
def pristine(domain: str, solo: bool = False) -> Any:
    """For reading only: every episode shares it."""
    data_folder(domain)
    return module(f"domains.{domain}.environment").get_environment(solo_mode=solo)


def environment(domain: str, solo_mode: bool = False) -> Any:
    """A new one. The signature is the one that tau2's evaluator calls."""
    shared = pristine(domain)
    make = module(f"domains.{domain}.environment").get_environment
    if domain in _LARGE:
        db = shared.tools.db
        made = make(db=db.model_copy(update={name: _Table(table) for name, table in db}))
        made.tools.get_db_hash = functools.partial(_hash_of_changes, made.tools, db)
        return made
    kits = {"db": shared.tools, "user_db": shared.user_tools}
    made = make(**{name: copy.deepcopy(kit.db) for name, kit in kits.items() if kit})
    if domain == "telecom":
        _number_new_bills(made.tools)
    made.solo_mode = solo_mode  # its setter would build every tool's schema again
    return made


def prepared(domain: str, task: Any, solo: bool) -> Any:
    """A new environment in the state in which the task starts."""
    made = environment(domain, solo)
    if start := task.initial_state:
        history = start.message_history or []
        try:
            made.set_state(start.initialization_data, start.initialization_actions, history)
        except (ValueError, TypeError, AssertionError) as error:
            raise FormatError(
                f"The initial_state of task {task.id} does not fit {domain}: {str(error)[:300]}"
            ) from error
    return made


def run(env: Any, call: dict[str, Any]) -> Any:
    """The tool's answer, as tau2's message. Some tools keep what they are given, hence the copy."""
    return env.get_response(module("data_model.message").ToolCall(**copy.deepcopy(call)))


def answer(env: Any, call: dict[str, Any]) -> Message:
    """The same, as the plain data that a call keeps."""
    return dict(run(env, call).model_dump(include={"role", "id", "content", "requestor", "error"}))


def toolkit(env: Any, side: str) -> Any:
    """The tools of the "assistant" or the "user", who may have none."""
    return env.user_tools if side == "user" else env.tools


def is_lookup(domain: str, action: Any) -> bool:
    """Of a gold action. Newer tasks name getters that older releases lack, and need not have."""
    kit = toolkit(pristine(domain), action.requestor)
    if not (kit and kit.has_tool(action.name)):
        return bool(action.name.startswith("get_"))
    return bool(kit.tool_type(action.name).value == "read" or action.name == "calculate")


@functools.cache
def tools(domain: str, side: str) -> list[Any]:
    kit = toolkit(pristine(domain), side)
    return list(kit.get_tools().values()) if kit else []


@functools.cache
def schemas(domain: str, side: str) -> list[dict[str, Any]]:
    return [tool.openai_schema for tool in tools(domain, side)]
