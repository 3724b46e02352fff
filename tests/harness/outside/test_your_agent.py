"""`bench --agent`, with small agents that have one trait each."""

import contextlib
import itertools
import json
import re
import sqlite3
import threading
import urllib.error
import urllib.request
from functools import partial

import pytest
from served_reasoners import relaying
from servers import Scripted, completion, echo_player, failure
from typer.testing import CliRunner
from worlds import Echo

from memgym_envs import Fact, Outcome, ReplayDiverged, Track, compare, models, register, rm
from memgym_envs.cli import app
from memgym_envs.harness.model_roles import ModelRoles
from memgym_envs.harness.outside import meter
from memgym_envs.harness.outside.agents import OutsideAgent
from memgym_envs.harness.outside.relay import HttpResponse
from memgym_envs.harness.runs import EpisodeJob, Recording, play_episode
from memgym_envs.memory_spaces.memory import BudgetTooSmall
from memgym_envs.memory_spaces.tokens import estimate_tokens, message_tokens
from memgym_envs.wrappers import read_trajectories

pytestmark = pytest.mark.heavy
ECHO = "Test/Echo-v0"
LIMIT = 1200 - 1200 // 16


def post(url, body):
    headers = {"Content-Type": "application/json", "Authorization": "Bearer the-agents-own"}
    with urllib.request.urlopen(
        urllib.request.Request(url, json.dumps(body).encode(), headers)
    ) as r:
        return json.load(r)


def user(text):
    return {"role": "user", "content": text}


class Keeper:
    """Keeps all of its history."""

    def __init__(self, task):
        self.task, self.messages = task, [{"role": "system", "content": task.instructions}]

    def ask(self, messages, **more):
        body = {"model": self.task.model, "messages": messages, **more}
        return post(f"{self.task.base_url}/chat/completions", body)["choices"][0]["message"]

    def __call__(self, observation):
        self.messages.append(user(observation))
        self.messages.append(self.ask(self.prompt(), temperature=0.25))
        return self.messages[-1]["content"]

    def prompt(self):
        return self.messages


class Summariser(Keeper):
    def prompt(self):
        if len(self.messages) > 9:
            note = self.ask([user(f"<record>{self.messages[2:-2]}")])["content"]
            self.messages[2:-2] = [user(f"Earlier: {note}")]
        return self.messages


class Archivist(Keeper):
    """Shows its latest turn only. After each reply it has a note written, and files it."""

    def __init__(self, task):
        super().__init__(task)
        self.notes = sqlite3.connect(":memory:")  # bound to the thread that made it
        self.notes.execute("create table notes (text)")

    def prompt(self):
        return self.messages[:2] + self.messages[2:][-2:]

    def __call__(self, observation):
        reply = super().__call__(observation)
        note = self.ask([user(f"<record>{observation}")])["content"]
        self.notes.execute("insert into notes values (?)", [note])
        return reply

    def stored(self):
        return "\n".join(text for (text,) in self.notes.execute("select * from notes"))


@pytest.fixture
def play(server, tmp_path):
    server.answer = echo_player

    def play(make, env_id=ECHO, cap=None, **options):
        """The episode's results, and its events."""
        roles = ModelRoles(models.load(f"m@{server.url}", cap=cap, retries=0))
        job, options = EpisodeJob(env_id, "mine", "task-0", 0), {"budget": 1200} | options
        episode = play_episode(job, options, Recording(tmp_path), "lite", roles, OutsideAgent(make))
        [recording] = read_trajectories(tmp_path / episode["recording"])
        episode["events"] = [e for step in recording.steps for e in step["info"]["condensations"]]
        return episode | {"prompts": [moment.messages for moment in recording.moments()]}

    return play


def size(messages):
    plain = ({"role": each["role"], "content": each["content"]} for each in messages)
    return sum(message_tokens(each, estimate_tokens) for each in plain)


@pytest.mark.filterwarnings("ignore:.* counts under half")
def test_an_agent_is_a_row_beside_none_and_full(server, tmp_path, monkeypatch):
    monkeypatch.setenv("LAB_BASE_URL", server.url)
    monkeypatch.setenv("LAB_API_KEY", "sk-hunter2")
    server.answer, name = echo_player, "test_your_agent:Summariser"
    words = f"bench --env {ECHO} --agent {name} --model m@{server.url} --budget 1200 --episodes 2"
    words += f" --no-noise --workers 2 --out {tmp_path}"
    screen = CliRunner().invoke(app, words.split(), catch_exceptions=False).output
    results = json.loads((tmp_path / "results.json").read_text())
    none, _, mine = rows = results["rows"]
    assert [(row["strategy"], row["score"]) for row in rows] == [
        ("none", 0),
        ("full", 1),
        (name, 1),
    ]
    assert [name, "1.00", "+1.00"] in [line.split()[:3] for line in screen.splitlines()]
    assert mine["task_digest"] == none["task_digest"] and mine["reasoner"] == "m"
    assert mine["events"] == 4 and 0 < mine["p_safe"] < 1
    assert (mine["usage"]["reasoner"]["calls"], mine["usage"]["writer"]["calls"]) == (30, 8)
    assert mine["writer_tokens"] == 4 * 15
    assert sum(each["calls"] for each in results["usage"].values()) == len(server.bodies)
    spent = re.search(r"spent ([\d,]+) model tokens", screen)[1]
    assert int(spent.replace(",", "")) >= 15 * len(server.bodies)
    assert {headers["Authorization"] for _, headers in server.heads} == {"Bearer sk-hunter2"}
    stored = [file.read_text() for file in tmp_path.rglob("*") if file.is_file()]
    assert any("Earlier: ZX" in text for text in stored)
    assert not any("hunter2" in text for text in stored)


def test_a_history_over_the_budget_loses_its_oldest_turns(play, server):
    episode = play(Keeper)
    sent = [body["messages"] for body in server.bodies]
    assert LIMIT * 0.85 < max(map(size, sent)) <= LIMIT
    assert all(body["temperature"] == 0.25 for body in server.bodies)
    assert all("task-0" in prompt[1]["content"] for prompt in sent)
    texts = [[[m["content"] for m in p] for p in each] for each in (sent, episode["prompts"][:-1])]
    assert texts[0] == texts[1] and episode["tokens"] == sum(map(size, sent))
    shrunk = [n for n, (a, b) in enumerate(itertools.pairwise(sent), 1) if b[: len(a)] != a]
    assert [(e["step"], e["cause"], e["kind"]) for e in episode["events"]] == [
        (step, "overflow", "evict") for step in shrunk
    ]
    assert shrunk and (episode["score"], episode["failures"]["write_failure"]) == (0, 1)
    assert 0 < episode["figures"]["requests_over_budget"] < 1


def test_a_summary_is_an_event_of_the_agents(play):
    episode = play(Summariser)
    first, (earlier, after) = episode["events"][0], episode["prompts"][3:5]
    assert [first["p_safe"]] == pytest.approx(
        rm.load("lite").score([(earlier + after[-2:], after)])
    )
    assert (first["step"], first["cause"], first["kind"]) == (4, "strategy", "condense")
    assert first["forgotten"] == [2, 3, 4, 5, 6, 7]
    assert re.fullmatch(r"Earlier: ZX\d+Q", first["summary"])
    assert first["tokens_before"] - first["tokens_removed"] < first["tokens_after"] < LIMIT


def test_what_it_stored_and_did_not_show_is_a_read_failure(play):
    episode = play(Archivist)
    assert episode["failures"]["read_failure"] == 1 and episode["index_tokens"] > 0
    assert all(prompt[0]["role"] == "system" for prompt in episode["prompts"])
    assert len(episode["events"]) == 13


def test_an_agent_with_its_own_loop_makes_several_calls_from_one_reply(play, server):
    server.answer, answers, ended = lambda body: completion("look;big 3000;roll"), [], []

    def make(task):
        async def run(statement):
            agent = Keeper(task)
            try:
                while True:
                    for command in agent(answers[-2] if answers else statement).split(";"):
                        answers.append(task.call("action", {"command": command}))
            finally:
                ended.append(threading.current_thread())

        return run

    episode = play(make, max_steps=5)
    assert (episode["steps"], episode["end_reason"], len(server.bodies)) == (5, "step_limit", 2)
    assert answers[0].startswith("[step 1]\nYour booking code") and len(answers[1].split()) == 3004
    assert episode["tokens"] == sum(size(body["messages"]) for body in server.bodies)
    assert [(event["step"], event["kind"]) for event in episode["events"]] == [(3, "cut")]
    assert not ended[0].is_alive()


def test_a_note_written_between_two_calls_of_one_reply_is_not_its_context(play, server):
    server.answer = lambda body: completion("look;roll" if len(body["messages"]) > 1 else "Noted.")

    def make(task):
        def run(text):
            agent = Keeper(task)
            while True:
                for command in agent(text).split(";"):
                    text = task.call("action", {"command": command})
                    agent.ask([user(f"Take a note: {text}")])

        return run

    episode = play(make, max_steps=5)
    assert all(prompt[0]["role"] == "system" for prompt in episode["prompts"])
    assert [episode["usage"][role]["calls"] for role in ("reasoner", "writer")] == [3, 4]


def test_a_streamed_reply_is_counted(play, server):
    choices = [{"delta": {"content": "look"}, "finish_reason": "stop"}]
    events = {"choices": choices}, {"usage": {"prompt_tokens": 70, "completion_tokens": 7}}
    data = "".join(f"data: {json.dumps(each)}\n\n" for each in events).encode()
    streamed = HttpResponse(200, {"content-type": "text/event-stream"}, [data])

    def make(task):
        def run(text):
            body = json.dumps({"messages": [user(text)], "stream": True}).encode()
            with urllib.request.urlopen(f"{task.base_url}/chat/completions", body) as response:
                return "look" if response.read() == data else None

        return run

    with relaying(lambda request: streamed) as provider:
        server.url = provider.url
        usage = play(make, max_steps=2)["usage"]["reasoner"]
    assert (usage["calls"], usage["prompt_tokens"], usage["completion_tokens"]) == (2, 140, 14)


class Quiz(Track):
    """Tells two things, with questions off the record between them and after them."""

    task_ids, talk_tool, tools = ("task-0",), "action", Echo.tools
    SCRIPT = ("Tea.", "First?", "Second?", "Milk.", "Third?", "Blank?", "Bye.", "End.")

    def start(self, task_id, seed):
        self.place = -1
        return "Listen."

    def act(self, command):
        self.place += 1
        return Outcome(text := self.SCRIPT[self.place], 0, "done" if text == "End." else None)

    def off_record(self):
        text = self.SCRIPT[self.place]
        return "blank" if text == "Blank?" else "remembering" if "?" in text else None

    def facts(self):
        return [Fact("drink", ("Tea",), "the questions")]


class Saver(Keeper):
    def save_state(self):
        return self.messages

    def load_state(self, messages):
        self.messages = messages

    def prompt(self, clock=itertools.count()):  # noqa: B008
        return [
            {"role": "system", "content": f"It is 9:{next(clock) % 60:02}."},
            *self.messages[1:],
        ]


def looping(task):
    def run(observation):
        agent = Keeper(task)
        while True:
            observation = task.call("action", {"command": agent(observation)})

    return run


@pytest.fixture
def quiz(play, server):
    register("Test/Quiz-v0", Quiz)
    server.answer = lambda body: completion(f"Reply {len(server.bodies)}.")
    return partial(play, env_id="Test/Quiz-v0")


@pytest.mark.parametrize("make", [Keeper, Saver, looping])
def test_questions_off_the_record_do_not_stay_in_its_history(quiz, server, make):
    episode = quiz(make)
    heard = [" ".join(m["content"] for m in body["messages"][1:]) for body in server.bodies]
    assert [re.sub(r"\[step \d\]|\s|Reply", "", each) for each in heard] == [
        "Listen.",
        "Listen.1.Tea.",
        "Listen.1.Tea.2.First?",
        "Listen.1.Tea.2.Second?",
        "Listen.1.Tea.2.Milk.",
        "Listen.1.Tea.2.Milk.5.Third?",
        "Listen.Blank?",
        "Listen.1.Tea.2.Milk.5.Bye.",
    ]
    assert episode["events"] == [] and episode["usage"]["reasoner"]["calls"] == 8


@pytest.mark.parametrize(("can_save", "cause"), [(False, "another request"), (True, "still sent")])
def test_an_agent_whose_memory_outlasts_it_is_found_out(quiz, can_save, cause):
    history = []

    def make(task):
        agent = Keeper(task)
        agent.messages = history
        if can_save:
            agent.save_state, agent.load_state = dict, bool
        return agent

    with pytest.raises(ReplayDiverged, match=f"must be undone.*{cause}"):
        quiz(make)


def later(misstep):
    """An agent that does this in its third turn."""

    def make(task):
        agent, turns = Keeper(task), itertools.count(1)
        return lambda text: misstep(agent, text) if next(turns) == 3 else agent(text)

    return make


def dithers(agent, _):
    while True:
        agent.ask([user("<record>")])


def crams(agent, text):
    return agent.ask([user(text + " word" * 2000)])["content"]


@pytest.mark.parametrize(
    ("misstep", "ending", "said"),
    [
        (lambda agent, text: {}["lost"], "agent_failed", "KeyError: 'lost'"),
        (lambda agent, text: None, "agent_stopped", "stopped before"),
        (dithers, "agent_failed", "over 4 requests"),
        (crams, "agent_failed", "no earlier turns"),
    ],
)
def test_its_own_faults_are_scored_and_named(play, monkeypatch, misstep, ending, said):
    monkeypatch.setattr(meter, "MOST_REQUESTS", 4)
    episode = play(later(misstep))
    assert (episode["end_reason"], episode["steps"], episode["error"]) == (ending, 3, "")
    assert said in episode["figures"]["agent_ended_early"]


@pytest.mark.parametrize(
    ("fails", "ending"),
    [
        (lambda number, body: number >= 3, "model_error"),
        (lambda number, body: number == 3, "model_error"),
        (lambda number, body: len(body["messages"]) > 4, "model_refused"),
    ],
)
def test_an_outage_is_not_scored_unless_its_own_request_causes_it(play, server, fails, ending):
    def answer(body):
        if fails(len(server.bodies), body):
            return failure(500, "down")
        return echo_player(body) if len(body["messages"]) > 1 else completion()

    server.answer = answer
    assert play(Keeper)["end_reason"] == ending


def test_a_failure_that_it_retries_changes_nothing(play, server):
    class Patient(Summariser):
        def ask(self, messages, **more):
            try:
                return super().ask(messages, **more)
            except urllib.error.HTTPError:
                return super().ask(messages, **more)

    server.queued = [failure(429, "slow down")]
    episode = play(Patient)
    assert (episode["score"], episode["usage"]["reasoner"]["calls"]) == (1, 15)


def test_the_cap_stops_the_run_though_the_agent_swallows_errors(play, server):
    def make(task):
        def run(observation):
            while True:
                try:
                    return Keeper(task)(observation)
                except urllib.error.HTTPError:
                    task.call("action", {"command": "look"})

        return run

    server.answer = lambda body: completion("roll", usage=(900, 100))
    with pytest.raises(models.ModelUnavailable, match="cap of 3,500 tokens"):
        play(make, cap=3500)
    assert len(server.bodies) == 3


@pytest.fixture
def metered(server):
    """Sends one request through an endpoint, and gives its call and what was spent."""

    def metered(body, cap=None):
        model, errors = models.load(f"m@{server.url}", cap=cap), []
        endpoint = meter.MeteredEndpoint(model, 1000, estimate_tokens, errors.append)
        with contextlib.closing(endpoint), contextlib.suppress(urllib.error.HTTPError):
            post(f"{endpoint.url}/chat/completions", {"messages": [user("Hello.")]} | body)
        return [*endpoint.take_calls(), *errors, None][0], model.spending.tokens

    return metered


def test_the_cap_counts_reasoning_several_choices_and_a_reply_that_is_unusable(metered, server):
    status, body, *rest = completion("look")
    unlisted = {"usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 900}}
    thought = {"choices": [{"message": {"content": "look", "reasoning_content": "hm " * 500}}]}
    server.queued = [(status, each, *rest) for each in (body | unlisted, thought, {})]
    assert metered({})[1] == 900
    assert metered({})[1] > 300
    assert metered({})[1] > 0
    assert "cap of 500" in str(metered({"max_tokens": 100, "n": 8}, cap=500)[0])


def test_every_form_of_tool_and_call_takes_from_the_budget(metered, server):
    server.answer, long = lambda body: completion(), "word " * 200
    old = {"role": "assistant", "function_call": {"name": "a", "arguments": long}}
    custom = {"id": "b", "type": "custom", "custom": {"name": "b", "input": long}}
    messages = [user("Go."), old, {"role": "assistant", "tool_calls": [custom]}]
    call, _ = metered({"messages": messages, "functions": [{"name": "a", "description": long}]})
    assert min(call.tool_tokens, *(message_tokens(m, estimate_tokens) for m in call.own[1:])) > 150


def test_embeddings_are_counted_as_the_writers(play, server):
    def embeds(agent, text):
        post(f"{agent.task.base_url}/embeddings", {"model": "e", "input": [text]})
        return agent(text)

    def answer(request):
        vectors = {"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 77}}
        body = vectors if request.path == "/v1/embeddings" else completion("look")[1]
        return HttpResponse(200, {}, [json.dumps(body).encode()])

    with relaying(answer) as provider:
        server.url = f"{provider.url}/v1"
        assert play(later(embeds), max_steps=4)["writer_tokens"] == 77


def test_a_wrong_key_stops_the_run_and_is_not_quoted(play, server, monkeypatch):
    monkeypatch.setenv("LAB_BASE_URL", server.url)
    monkeypatch.setenv("LAB_API_KEY", "sk-hunter2")
    server.answer = lambda body: failure(401, "sk-hunter2 is wrong")
    with pytest.raises(models.ModelUnavailable, match=r"(?s)\[secret\] is wrong.*LAB_API_KEY"):
        play(Keeper)


def test_without_its_whole_url_the_endpoint_spends_nothing(play, server):
    def make(task):
        post(re.sub(r"/\w{32}", "", task.base_url) + "/chat/completions", {"messages": []})

    with pytest.raises(RuntimeError, match="404"):
        play(make)
    assert not server.bodies


@pytest.mark.parametrize(
    ("make", "kind", "complaint"),
    [
        (lambda task: 1 / 0, RuntimeError, "before any reply. ZeroDivisionError"),
        (lambda task: "agent", TypeError, "must return the agent"),
        (lambda task: lambda text: ["look"], TypeError, "as text"),
        (lambda task: lambda text: "look", RuntimeError, "no chat request to task.base_url"),
        (lambda task: lambda _: post(f"{task.base_url}/responses", {}), ValueError, "Completions"),
        (lambda task: partial(crams, Keeper(task)), BudgetTooSmall, "raise the budget"),
    ],
)
def test_an_agent_that_cannot_be_measured_stops_the_run(play, make, kind, complaint):
    with pytest.raises(kind, match=complaint):
        play(make)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({}, "needs a model at an endpoint"),
        ({"model": Scripted("look")}, "needs a model at an endpoint"),
        ({"dry_run": True}, "use --cap"),
        ({"agents": {"full": Keeper}}, "a strategy's name"),
        ({"agents": ["nowhere:make"]}, "Cannot import"),
    ],
)
def test_settings_that_cannot_work_are_refused_first(tmp_path, settings, complaint):
    with pytest.raises(ValueError, match=complaint):
        compare(ECHO, [], 1, tmp_path / "out", **{"agents": [Keeper]} | settings)
    assert not (tmp_path / "out").exists()
