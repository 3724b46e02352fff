"""The model client against real local servers: llama.cpp's, and Ollama.

    python benchmarks/servers.py MODEL.gguf --llama-server PATH --ollama PATH

The model is SmolLM2-135M-Instruct, from llama.cpp's convert_hf_to_gguf.py. It is too small to
reason or to call tools unaided. So it runs under other models' chat templates, with request fields
that dictate its reply. The server's parsing, counts and errors are its own.
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
import warnings
from importlib.resources import files
from pathlib import Path

from parts.report import arguments, finish

import memgym_envs
from memgym_envs import models
from memgym_envs.memory_spaces import function_tool

WINDOW = 2048
CAPITAL = [{"role": "user", "content": "What is the capital of France?"}]
TOOLS = [
    function_tool("look", "Look at a place.", {"place": {"enum": ["left", "right"]}}, ["place"])
]
THOUGHT = "Let me think about that for a little while longer."
targets = {}


def expect(what, is_true):
    print("ok" if is_true else "NO", what, file=sys.stderr)
    targets[what] = is_true


def raised(attempt):
    try:
        attempt()
    except (models.ModelError, models.ModelUnavailable) as error:
        return error
    return None


def free_port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]


@contextlib.contextmanager
def running(command, port, route, environment=None):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    server, url = subprocess.Popen(command, env=environment, **quiet), f"http://127.0.0.1:{port}/v1"
    try:
        while server.poll() is None:
            with contextlib.suppress(OSError):
                urllib.request.urlopen(url.removesuffix("v1") + route).close()
                break
            time.sleep(0.2)
        yield lambda **options: models.load(f"smol@{url}", temperature=0, retries=0, **options)
    finally:
        server.terminate()
        server.wait()


def llama(options, *flags, template=None):
    port = free_port()
    command = [options.llama_server, "-m", options.model, "--host", "127.0.0.1", "--port", port]
    command += ["-c", WINDOW, "-t", options.threads, "--parallel", 1, *flags]
    if template:
        command += ["--chat-template-file", files("trl") / "chat_templates" / f"{template}.jinja"]
    return running(list(map(str, command)), port, "health")


def history(turns):
    lines = (f"Crate {n} holds lamps, rope and a few jars of honey. " * 8 for n in range(turns))
    roles = ("user", "assistant") * turns
    return [{"role": r, "content": text} for r, text in zip(roles, lines, strict=False)] + CAPITAL


def try_own_template(options):
    with llama(options) as load:
        model = load(max_tokens=12)
        expect("llama.cpp answers", "Paris" in model.chat(CAPITAL).text)
        expect("a cut reply is known as one", model.chat(CAPITAL, max_tokens=2).cut_off)
        error = raised(lambda: model.chat(history(40)))
        expect("a long prompt is an overflow", isinstance(error, models.ContextOverflow))
        expect("the check finds that tools are dropped", "not show" in str(raised(model.check)))
        with tempfile.TemporaryDirectory() as out:
            short = {"difficulty": "starter", "max_steps": 1, "max_memory_steps": 0}
            how = {"model": model, "text_actions": True, "noise": False, "scorer": "lite"}
            rows = memgym_envs.compare("MemGym/DR-v0", [], 1, out, short, **how)["rows"]
        expect("a comparison runs with text actions", [row["episodes"] for row in rows] == [1, 1])
    with llama(options, "--no-jinja") as load:
        error = str(raised(load(max_tokens=12).check))
        expect("the check names a missing --jinja", "--jinja" in error)


def try_tools(options):
    with llama(options, template="qwen2_5") as load:
        opening = [["<", 5]]  # or it would chat until its tokens ran out
        model = load(max_tokens=40, fields={"tool_choice": "required", "logit_bias": opening})
        asked = [{"role": "user", "content": "Look to the left."}]
        reply = model.chat(asked, tools=TOOLS).message
        expect("a call comes back as a call", "tool_calls" in reply)
        expect("the check passes", raised(model.check) is None)


def try_reasoning(options):
    dictated = {"grammar": "root ::= " + json.dumps(f"{THOUGHT}\n</think>\n\nYes.")}
    with llama(options, template="qwen3_5_think") as load:
        for form in ("deepseek", "none"):
            model = load(fields=dictated | {"reasoning_format": form})
            reply = model.chat(CAPITAL, role="judge", max_tokens=4)
            expect(f"a verdict of 4 tokens follows its reasoning ({form})", reply.text == "Yes.")
            expect(
                f"the reasoning is attached ({form})",
                THOUGHT in str(reply.message | {"content": ""}),
            )
            error = raised(lambda m=model, r=reply: m.chat([*CAPITAL, r.message, *CAPITAL]))
            expect(f"the server takes it back ({form})", error is None)
            cramped = load(fields=dictated | {"reasoning_format": form}, reasoning_tokens=2)
            expect(
                f"cut reasoning is no answer ({form})",
                cramped.chat(CAPITAL, max_tokens=4).text == "",
            )


def try_ollama(options):
    with tempfile.TemporaryDirectory() as home:
        port = free_port()
        own = {"HOME": home, "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
        own |= {"OLLAMA_CONTEXT_LENGTH": str(WINDOW), "PATH": os.environ["PATH"]}
        recipe = f"FROM {options.model.resolve()}\nPARAMETER num_thread {options.threads}\n"
        Path(home, "Modelfile").write_text(recipe)
        with running([options.ollama, "serve"], port, "api/version", own) as load:
            create = [options.ollama, "create", "smol", "-f", Path(home, "Modelfile")]
            subprocess.run(create, env=own, check=True, capture_output=True)
            model = load(max_tokens=12)
            expect("Ollama answers", "Paris" in model.chat(CAPITAL).text)
            error = str(raised(model.check))
            expect("the check says that the model takes no tools", "--text-actions" in error)
            whole = model.chat(history(12), max_tokens=1).prompt_tokens
            expect(f"a prompt of {whole} tokens is read", whole > WINDOW // 2)
            error = raised(lambda: model.chat(history(20), max_tokens=1))
            expect(f"one of about {whole * 20 // 12} is an overflow", "silently" in str(error))


if __name__ == "__main__":
    parser = arguments(__doc__.partition("\n")[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("--llama-server")
    parser.add_argument("--ollama")
    parser.add_argument("--threads", type=int, default=1)
    given = parser.parse_args()
    if not (given.llama_server or given.ollama):
        parser.error("Give --llama-server, --ollama or both.")
    warnings.simplefilter("ignore", UserWarning)
    trials = [try_own_template, try_tools, try_reasoning] * bool(given.llama_server)
    for trial in trials + [try_ollama] * bool(given.ollama):
        trial(given)
    finish({}, targets, given.json)
