"""How collecting episodes scales: over two processes, and against a slow model server.

It takes about six minutes, and needs two idle cores.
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
EASY = {"difficulty": "easy", "max_steps": 40}
# The server has one reply. On DR that stalls after 13 steps, and on CodeQA it lasts for all 40.
REPLY, PAGING = "```action\nsearch the river\n```", "```action\nopen\n```"
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"


def timed(label, track, episodes, *arguments, **options):
    """The seconds of a whole `compare`, from its start to its written report, and its results."""
    with tempfile.TemporaryDirectory() as out:
        # A model as the scorer would be most of the time, and take both cores in one worker.
        options |= {"noise": False, "scorer": "lite", "progress": counter(label)}
        began = time.perf_counter()
        results = memgym_envs.compare(track, arguments[0], episodes, out, *arguments[1:], **options)
        return time.perf_counter() - began, results


def with_workers(workers, episodes):
    """Seconds on the clock, seconds of CPU, and the scores."""
    options, before = {"workers": workers, "processes": True}, sum(os.times()[:4])
    taken, results = timed(f"{workers} at once", TRACK, episodes, ["summary"], MEDIUM, **options)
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


def serve(delay, reply, port, answered):
    """Answers any number of requests at once, each after `delay` seconds."""
    choice = {"message": {"role": "assistant", "content": reply}, "finish_reason": "stop"}
    body = json.dumps({"choices": [choice], "usage": {"prompt_tokens": 1, "completion_tokens": 1}})
    answer = f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()

    async def talk(reader, writer):
        while await reader.readline():
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            await asyncio.sleep(delay)
            answered.value += 1
            writer.write(answer)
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


def bench_in_flight(delay, track, reply):
    port, answered = multiprocessing.SimpleQueue(), multiprocessing.Value("i")
    server = multiprocessing.Process(target=serve, args=(delay, reply, port, answered), daemon=True)
    server.start()
    try:
        model = models.load(f"mock@http://127.0.0.1:{port.get()}/v1", api_key="none", retries=0)
        options = {"model": model, "workers": IN_FLIGHT, "fork": False, "text_actions": True}
        seconds, _ = timed("in flight", track, IN_FLIGHT // 2, [], EASY, **options)  # none and full
    finally:
        server.terminate()
    return rate(answered.value, seconds, delay)


def collector_in_flight(delay):
    """A training step's batch, which an engine answers as one."""
    from transformers import AutoTokenizer

    tokenizer, asked = AutoTokenizer.from_pretrained(TOKENIZER), []

    def generate(prompts):
        asked.append(len(prompts))
        time.sleep(delay)
        return [Completion(tokenizer.encode(REPLY + tokenizer.eos_token))] * len(prompts)

    began = time.perf_counter()
    with Collector(Setup(TRACK, EASY, seat="none"), tokenizer) as collector:
        collector.collect([Start(number // 8) for number in range(IN_FLIGHT)], generate)
    return rate(sum(asked), time.perf_counter() - began, delay)


def main():
    parser = arguments(__doc__)
    parser.add_argument("--episodes", type=int, default=50, help="of each of three strategies")
    parser.add_argument("--delay", type=float, default=4.0, help="seconds for a model's reply")
    options = parser.parse_args()
    figures = two_workers(options.episodes) | {"delay": options.delay}
    figures["bench_short"] = afresh(bench_in_flight, options.delay, TRACK, REPLY)
    figures["bench_long"] = afresh(bench_in_flight, options.delay, "MemGym/CodeQA-v0", PAGING)
    figures["collector"] = afresh(collector_in_flight, options.delay)
    targets = {
        "two workers are 1.7x one": figures["two_workers_ratio"] >= 1.7 and figures["same_scores"],
        "256 short episodes get 90% of the server's rate": figures["bench_short"]["share"] >= 0.9,
        "and so do 256 long ones": figures["bench_long"]["share"] >= 0.9,
        "and so does a training batch of 256": figures["collector"]["share"] >= 0.9,
    }
    finish(figures, targets, options.json)


if __name__ == "__main__":
    main()
