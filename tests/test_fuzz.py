"""Damaged input gives a result or a named error, and nothing else."""

import contextlib
import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from paths import SAMPLES
from worlds import make_echo

from memgym_envs import behaviour, read_episodes, replay
from memgym_envs.memory_spaces.operations import ARGUMENTS, OPERATIONS
from memgym_envs.training import sft_examples
from memgym_envs.utils.json_files import FormatError
from memgym_envs.viewer.page import write_report
from memgym_envs.wrappers import ChatActions, read_trajectories

WORDS = ["", "user", "assistant", "tool", "text", "role", "content", "\ud800", "[step 1]\n"]
LEAVES = st.sampled_from([None, True, 0, -1, 1, 3, 10**30, 1.5, float("nan"), *WORDS])
VALUES = st.recursive(
    LEAVES,
    lambda each: (
        st.lists(each, max_size=3) | st.dictionaries(st.sampled_from(WORDS), each, max_size=2)
    ),
    max_leaves=4,
)
RECORDED = SAMPLES / "trajectory-v1.jsonl"
CALL = {
    "id": "1",
    "type": "function",
    "function": {"name": "find", "arguments": '{"id": "AB123C"}'},
}
CHAT = [
    {"role": "system", "content": "Help."},
    {"role": "user", "content": [{"type": "text", "text": "It is AB123C."}]},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "1", "content": "Found."},
    {"role": "assistant", "content": [{"type": "tool_use", "id": "2", "name": "f", "input": {}}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "2", "content": "No."}]},
]
TOOLS = [{"type": "function", "function": {"name": "find", "parameters": {"type": "object"}}}]
RESPONSE = {"choices": [{"message": CHAT[2]}]}
SOURCES = {
    "recording": list(map(json.loads, RECORDED.read_text().splitlines())),
    "chat": [{"messages": CHAT, "tools": TOOLS, "task_id": 1}],
    "requests": [{"request": {"messages": CHAT[:n]}, "response": RESPONSE} for n in (2, 4, 6)],
    "tau2": [{"info": {}, "simulations": [{"task_id": "1", "messages": CHAT[1:4]}]}],
}


def places(value):
    keys = (
        list(value)
        if isinstance(value, dict)
        else range(len(value) if isinstance(value, list) else 0)
    )
    return [place for key in keys for place in [(value, key), *places(value[key])]]


@st.composite
def damaged(draw, original):
    """With a value or two replaced or removed, at any depth."""
    value = json.loads(json.dumps(original))
    for _ in range(draw(st.integers(1, 2))):
        if spots := places(value):
            holder, key = spots[draw(st.randoms()).randrange(len(spots))]
            holder[key] = copy.deepcopy(draw(VALUES))
            if draw(st.integers(0, 3)) == 0:
                del holder[key]
    return value


def use(file):
    with contextlib.suppress(FormatError):
        for episode in read_episodes(file):
            behaviour(episode)
        replay(file, ["recorded", "summary"], 2000)
        write_report(file)
    with contextlib.suppress(FormatError):
        for episode in read_trajectories(file):
            sft_examples(episode)


@pytest.mark.parametrize("source", SOURCES)
def test_the_undamaged_sources_get_to_the_end(source, tmp_path):
    (file := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, SOURCES[source])))
    use(file)
    assert (tmp_path / "log.html").exists()


@pytest.mark.parametrize("source", SOURCES)
@settings(max_examples=100)
@given(data=st.data())
def test_damaged_values_in_recordings_and_logs(source, data, tmp_path_factory):
    file = tmp_path_factory.getbasetemp() / f"fuzz-{source}.jsonl"
    file.write_text(
        "".join(json.dumps(each) + "\n" for each in data.draw(damaged(SOURCES[source])))
    )
    use(file)


@given(st.sampled_from(list(SOURCES)), st.randoms(), st.binary(max_size=3), st.integers(0, 40))
def test_damaged_bytes_in_recordings_and_logs(tmp_path_factory, source, rng, noise, length):
    text = "".join(json.dumps(each) + "\n" for each in SOURCES[source]).encode()
    start, file = rng.randrange(len(text)), tmp_path_factory.getbasetemp() / "fuzz-bytes.jsonl"
    file.write_bytes(text[:start] + noise + text[start + length :])
    use(file)


FIELDS = st.dictionaries(st.sampled_from(list(ARGUMENTS)), VALUES | st.just("a.md"), max_size=3)
OPERATION = st.builds(
    lambda op, fields: {"op": op, **fields}, st.sampled_from(list(OPERATIONS)), FIELDS
)


@settings(max_examples=100)
@given(st.lists(OPERATION | VALUES, max_size=4), st.data())
def test_whatever_a_model_sends_is_a_step(operations, data):
    env = ChatActions(make_echo())
    env.reset(seed=0)
    texts = list(map(json.dumps, operations))
    calls = [{"id": "1", "function": {"name": "memory", "arguments": each}} for each in texts]
    replies = [f"```memory\n{each}\n```" for each in texts] + texts
    replies.append({"role": "assistant", "content": "So.", "tool_calls": calls})
    replies.append(
        {"role": "assistant", "tool_calls": [{"function": data.draw(damaged(CALL["function"]))}]}
    )
    for reply in replies:
        assert env.step(reply)[0] in env.observation_space
