"""How collecting episodes scales: over two processes, and against a slow model server.

It takes about seven minutes, and needs two idle cores.
"""

import asyncio
import json
import multiprocessing
import os
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

from parts.report import arguments, counter, finish

import memgym_envs
from memgym_envs import models
from memgym_envs.training import Collector, Completion, Setup, Start

TRACK = "MemGym/DR-v0"
IN_FLIGHT = 256
MEDIUM = {"difficulty": "medium"}
EASY = {"difficulty": "easy"}
REPLY = "```action\nsearch the river {}\n```"  # numbered, since repeats would end the episode
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"


def timed(label, episodes, *arguments, **options):
    """The seconds of a whole `compare`, from its start to its written report, and its results."""
    with tempfile.TemporaryDirectory() as out:
        # A model as the scorer would be most of the time, and take both cores in one worker.
        options |= {"noise": False, "scorer": "lite", "progress": counter(label)}
        began = time.perf_counter()
        results = memgym_envs.compare(TRACK, arguments[0], episodes, out, *arguments[1:], **options)
        return time.perf_counter() - began, results


def with_workers(workers, episodes):
    """Seconds on the clock, seconds of CPU, and the scores."""
    options, before = {"workers": workers, "processes": True}, sum(os.times()[:4])
    taken, results = timed(f"{workers} at once", episodes, ["summary"], MEDIUM, **options)
    return taken, sum(os.times()[:4]) - before, [each["score"] for each in results["episodes"]]


def afresh(work, *arguments):
    """In a new process, so that no earlier run has filled its caches."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def two_workers(episodes):
    """Where the ratio falls short and `cpu_seconds` are equal, the machine had other work."""
    runs = [afresh(with_workers, workers, episodes) for workers in (1, 2)]
    seconds, cpu_seconds, scores = zip(*runs, strict=True)
    return {
        "episodes": len(scores[0]),
        "seconds": [round(each, 1) for each in seconds],
        "cpu_seconds": [round(each, 1) for each in cpu_seconds],
        "two_workers_ratio": seconds[0] / seconds[1],
        "same_scores": scores[0] == scores[1],
    }


def serve(delay, port, answered):
    """Answers any number of requests at once, each after `delay` seconds."""

    def answer(number):
        message = {"role": "assistant", "content": REPLY.format(number)}
        usage = {"prompt_tokens": 1, "completion_tokens": 1}
        body = json.dumps(
            {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}
        )
        return f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()

    async def talk(reader, writer):
        while await reader.readline():
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            await asyncio.sleep(delay)
            answered.value += 1
            writer.write(answer(answered.value))
        writer.close()

    async def listen():
        server = await asyncio.start_server(talk, "127.0.0.1", 0, backlog=4 * IN_FLIGHT)
        port.put(server.sockets[0].getsockname()[1])
        await server.serve_forever()

    asyncio.run(listen())


def rate(replies, seconds, delay):
    busy = replies * delay / IN_FLIGHT
    return {
        "share": round(busy / seconds, 3),
        "replies": replies,
        "idle_s": round(seconds - busy, 1),
    }


def bench_in_flight(delay, shape):
    port, answered = multiprocessing.SimpleQueue(), multiprocessing.Value("i")
    server = multiprocessing.Process(target=serve, args=(delay, port, answered), daemon=True)
    server.start()
    try:
        model = models.load(f"mock@http://127.0.0.1:{port.get()}/v1", api_key="none", retries=0)
        options = {"model": model, "workers": IN_FLIGHT, "fork": False, "text_actions": True}
        seconds, _ = timed("in flight", IN_FLIGHT // 2, [], shape, **options)  # none and full
    finally:
        server.terminate()
    return rate(answered.value, seconds, delay)


def collector_in_flight(delay, shape):
    """A training step's batch, which an engine answers as one."""
    from transformers import AutoTokenizer

    tokenizer, asked = AutoTokenizer.from_pretrained(TOKENIZER), []

    def generate(prompts):
        asked.append(len(prompts))
        time.sleep(delay)
        reply = REPLY.format(len(asked)) + tokenizer.eos_token
        return [Completion(tokenizer.encode(reply))] * len(prompts)

    began = time.perf_counter()
    with Collector(Setup(TRACK, shape, seat="none"), tokenizer) as collector:
        collector.collect([Start(number // 8) for number in range(IN_FLIGHT)], generate)
    return rate(sum(asked), time.perf_counter() - began, delay)


def main():
    parser = arguments(__doc__)
    parser.add_argument("--episodes", type=int, default=50, help="of each of three strategies")
    parser.add_argument("--delay", type=float, default=4.0, help="seconds for a model's reply")
    parser.add_argument("--steps", type=int, default=40, help="of an episode against the server")
    options = parser.parse_args()
    slow = options.delay, EASY | {"max_steps": options.steps}
    figures = two_workers(options.episodes) | {"delay": options.delay}
    figures["bench"] = afresh(bench_in_flight, *slow)
    figures["collector"] = afresh(collector_in_flight, *slow)
    targets = {
        "two workers are 1.7x one": figures["two_workers_ratio"] >= 1.7 and figures["same_scores"],
        "256 episodes get 90% of the server's rate": figures["bench"]["share"] >= 0.9,
        "and so does a training batch of 256": figures["collector"]["share"] >= 0.9,
    }
    finish(figures, targets, options.json)


if __name__ == "__main__":
    main()
