import hashlib
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from servers import Scripted, tiny
from worlds import make_echo

from memgym_envs import LogPlanAgent, models
from memgym_envs.evolution.run import train_specialist
from memgym_envs.evolution.specialist_examples import PhaseTurn, check_examples, cleaned, turns_in
from memgym_envs.evolution.specialist_recipe import SpecialistRecipe, parse_recipe
from memgym_envs.harness.episodes import play
from memgym_envs.wrappers import RecordTrajectory, Scaffolded, read_trajectories

TOOLS = make_echo().unwrapped.tools
WRITE = '```memory\n{"op":  "append", "path": "notes.txt", "text": "a"}\n```'
READ = '<tool_call>{"name": "memory", "arguments": {"op": "search", "query": "a"}}</tool_call>'
ACT = "```action\nlook\n```"
ALLOWED = ("append", "search")


def turn(reply, phase="LOG", score=0, **files):
    return PhaseTurn(
        phase, [], reply, {f"{name}.txt": text for name, text in files.items()}, TOOLS, score
    )


@pytest.mark.parametrize(
    ("reply", "kept"),
    [
        (f"So.\n{WRITE}\nThat is it.", f"So.\n{WRITE}"),
        (f"{WRITE}\nDONE\n{ACT}\n{WRITE}", f"{WRITE}\nDONE"),
        (f"{READ}\nNow:\n{ACT}\n{WRITE}\nDONE", READ),
        (f"````text\n{WRITE}\nDONE\n````", f"{WRITE}\nDONE"),
        (f"{ACT}\nDONE", ""),
        ("Nothing here.", ""),
    ],
)
def test_cleaning_keeps_the_replys_own_characters(reply, kept):
    assert cleaned(reply, TOOLS) == kept


@given(st.lists(st.sampled_from([WRITE, READ, ACT, "DONE", "so", "```", "````", "</think>"])))
def test_no_action_gets_past_cleaning_and_selection(parts):
    turns = [turn(reply) for reply in (cleaned("\n".join(parts), TOOLS), WRITE) if reply]
    for each in SpecialistRecipe(done_share=0.5).select(turns, ALLOWED, 0):
        assert all("memory" in call for call in each.calls)


@pytest.mark.parametrize("replies", [[], [WRITE, f"{WRITE}\n{ACT}"], [f"{WRITE}\nBye"], ["Hm."]])
def test_the_last_check_stops_bad_data(replies):
    with pytest.raises(ValueError, match=r"example|No turn"):
        check_examples([turn(reply) for reply in replies])


def test_a_recipe_chooses_its_turns():
    best, repeated = turn(WRITE, score=1), turn(WRITE, notes="a\n")
    empty, idle = turn(READ, "PLAN", notes="b\n"), [turn("DONE")] * 20
    turns = [best, repeated, empty, turn(WRITE, "PLAN"), *idle]

    def chosen(**fields):
        return SpecialistRecipe(**{"done_share": 0} | fields).select(turns, ALLOWED, 0)

    assert len(chosen()) == 3 and len(chosen(done_share=0.5)) == 6 and len(chosen(examples=2)) == 2
    assert chosen(leave_out=("redundant", "empty_search")) == chosen(top_share=0.01) == [best]
    assert chosen(phases=("PLAN",)) == [empty]
    assert parse_recipe(SpecialistRecipe(rank=4).text) == parse_recipe('{"rank": 4}')
    with pytest.raises(ValueError, match="rank"):
        parse_recipe("rank = 100000")


def test_a_models_turns_come_with_the_prompts_that_it_saw(tmp_path):
    said = {"LOG": f"Noting.\n{WRITE}\nDONE\nAnd more.", "PLA": f"{READ}\n{ACT}"}
    model = Scripted(lambda asked: said[asked.rpartition("\n[")[0].rpartition("[")[2][:3]])
    with RecordTrajectory(Scaffolded(make_echo(max_steps=3)), tmp_path) as env:
        play(env, LogPlanAgent(model, env), *env.reset(seed=0))
    turns = list(turns_in(read_trajectories(tmp_path)[0]))
    assert [each.prompt[-1]["content"] for each in turns] == model.asked
    assert {each.reply for each in turns} == {f"Noting.\n{WRITE}\nDONE", READ}


def small_base(folder):
    sizes = {"intermediate_size": 64, "num_key_value_heads": 4, "head_dim": 16}
    return tiny(folder / "base", texts=[Path(__file__).read_text()], **sizes)


def digest(model, folder):
    tensors = model._backend._model.state_dict().values()
    data = b"".join(each.numpy().tobytes() for each in tensors)
    return hashlib.sha256(data + Path(folder, "model.safetensors").read_bytes()).hexdigest()


def test_a_specialist_learns_while_the_task_models_weights_stay(tmp_path):
    base = small_base(tmp_path)
    real = models.load(f"hf:{base}", temperature=0, max_tokens=2)

    class TaskModel:
        """The base itself reads every prompt. Random weights cannot act, so the reply is given."""

        name = "task"

        def chat(self, messages, **_):
            is_log = "[LOG" in messages[-1]["content"]
            reply = {"role": "assistant", "content": f"{WRITE}\nDONE" if is_log else ACT}
            return real.chat(messages)._replace(message=reply)

    replies = iter(
        ["```\nrank = 0\n```", "```toml\nepochs = 10\nbatch = 1\nlearning_rate = 0.01\n```"]
    )
    reviewer = Scripted(lambda asked: next(replies) if "CHANGE:" in asked else "Fine.")
    before, out = digest(real, base), tmp_path / "run"
    run = {"base": base, "weights": "fp32", "reply_tokens": 4, "turns": 2, "examples": 3}
    run |= {"review": 2, "selection": 2, "test": 2, "rounds": 2, "options": {"max_steps": 3}}
    ledger = train_specialist("Test/Echo-v0", out, model=TaskModel(), reviewer=reviewer, **run)

    assert digest(real, base) == before and real.usage["reasoner"]["calls"]
    assert [each["verdict"] for each in ledger["rounds"]] == ["start", "invalid", "rejected"]
    assert "with memory by" in ledger["test"]["rows"]["version-0"]["reasoner"]
    assert ledger["test"]["rows"]["version-0"]["valid_turns"] == 0
    adapter = out / "versions/version-2"
    examples = list(map(json.loads, (adapter / "examples.jsonl").read_text().splitlines()))
    assert [each["completion"][0]["content"] for each in examples] == [f"{WRITE}\nDONE"] * 3
    losses = [each["loss"] for each in json.loads((adapter / "training.json").read_text())["steps"]]
    assert losses[-1] < losses[0] - 1
    trained = models.load(f"hf:{adapter}", temperature=0, max_tokens=2)
    assert trained.chat(examples[0]["prompt"]).text != real.chat(examples[0]["prompt"]).text


def test_the_command_needs_no_model_but_its_base(tmp_path, memgym):
    words = "--env amemgym --rounds 1 --set periods=0 --set questions=1 --set friends=0 --traces 2"
    words += " --set choices=4 --selection 2 --test 2 --turns 2 --reply-tokens 2 --examples 4"
    printed = memgym("train", "specialist", "--base", small_base(tmp_path), *words.split())
    assert "reader with memory by" in printed and "valid operations in 0 of 2" in printed
    assert (tmp_path / "runs/specialist/versions/version-1/adapter_model.safetensors").exists()
