"""`darknetpy serve` with 16 clients on loopback: its speed beside `Detector`'s, and a soak.

    python -m benchmarks --data FOLDER serve [speed] [soak] [--cfg F --weights F --images DIR]

Every answer is compared with what `Detector` finds. The clients share the machine with the service.
"""

from __future__ import annotations

import argparse
import asyncio
import itertools
import json
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

import darknetpy
from benchmarks.harness import data, runs

CLIENTS, REQUESTS, PHOTOS = 16, 10_000, 128
SPEED_TARGET = 0.85
GROWTH_TARGET = 1.05  # of the memory in the last tenth of the soak, over that in the third
MODEL = "weights/yolo-fastest/yolo-fastest-1.1"


class Request(NamedTuple):
    message: bytes
    status: int
    objects: list[dict[str, Any]] | None = None


def post(body: bytes, query: str = "") -> bytes:
    head = f"POST /detect{query} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


def bad_requests(jpeg: bytes) -> list[Request]:
    size_at = re.search(rb"\xff[\xc0\xc2]\x00\x11\x08", jpeg).end()
    return [
        Request(post(b""), 400),
        Request(post(jpeg[: len(jpeg) // 2]), 400),
        Request(post(np.random.default_rng(0).bytes(100_000)), 415),
        Request(post(jpeg[:size_at] + b"\x27\x10" * 2 + jpeg[size_at + 4 :]), 413),
        Request(post(jpeg, "?thresh=high"), 400),
    ]


async def send_all(port: int, requests: Iterable[Request], check: Callable[..., None]) -> None:
    """The clients write ready-made bytes, to take as little of the machine as they can."""
    queue = iter(requests)

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for request in queue:
            writer.write(request.message)
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"Content-Length: (\d+)", head)[1]))
            check(request, int(head.split()[1]), body)
        writer.close()

    await asyncio.gather(*(client() for _ in range(CLIENTS)))


def is_right(request: Request, status: int, body: bytes) -> bool:
    answer = json.loads(body)
    if status != request.status:
        return False
    return answer["objects"] == request.objects if status == 200 else bool(answer["error"])


@contextmanager
def service(cfg: Path, weights: Path, names: list[str]) -> Iterator[tuple[psutil.Process, int]]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "obj.names").write_text("\n".join(names))
        (folder / "obj.data").write_text("names = obj.names\n")
        files = "obj.data", cfg.absolute(), weights.absolute()
        with runs.started(folder, *runs.DARKNETPY, "serve", *files, "-port", 0) as process:
            line = next(line for line in process.stdout if line.startswith("Serving"))
            yield process, int(re.search(r":(\d+)/", line)[1])


def speed(port: int, good: list[Request], detect_all: Callable[[], object], rounds: int) -> bool:
    own, served, answers = [], [], []
    for _ in range(rounds + 1):  # the first warms both up
        began = time.perf_counter()
        for _ in range(2):
            detect_all()
        own.append(2 * len(good) / (time.perf_counter() - began))
        began = time.perf_counter()
        asyncio.run(send_all(port, good * 2, lambda *answer: answers.append(answer)))
        served.append(2 * len(good) / (time.perf_counter() - began))
    if not all(itertools.starmap(is_right, answers)):
        raise SystemExit("the service gave a wrong answer")
    ratio = statistics.median(a / b for a, b in zip(served[1:], own[1:], strict=True))
    print(
        f"Detector {statistics.median(own[1:]):.0f} images/s, serve "
        f"{statistics.median(served[1:]):.0f}: {ratio:.2f}; "
        f"target {SPEED_TARGET}: {runs.verdict(ratio >= SPEED_TARGET)}"
    )
    return ratio >= SPEED_TARGET


def soak(process: psutil.Process, port: int, good: list[Request], bad: list[Request]) -> bool:
    goods, bads = itertools.cycle(good), itertools.cycle(bad)
    requests = (next(bads if number % 10 == 9 else goods) for number in range(REQUESTS))
    right, memory = [], []

    def check(*answer: Any) -> None:
        right.append(is_right(*answer))
        if len(right) % (REQUESTS // 100) == 0:
            memory.append(process.memory_info().rss / 2**20)

    asyncio.run(send_all(port, requests, check))
    tenths = np.reshape(memory, (10, -1)).mean(1)
    met = all(right), tenths[-1] <= GROWTH_TARGET * tenths[2]
    print(f"{right.count(False)} wrong answers of {len(right):,}: {runs.verdict(met[0])}")
    print(f"MiB in each tenth: {' '.join(f'{mib:.0f}' for mib in tenths)}: {runs.verdict(met[1])}")
    return all(met)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="speed, soak or, by default, both")
    parser.add_argument("--cfg", type=Path, help="default: Yolo-Fastest")
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--images", type=Path, help="default: coco-mini")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if not (parts := set(arguments.parts) or {"speed", "soak"}) <= {"speed", "soak"}:
        parser.error("the parts are speed and soak")
    cfg = arguments.cfg or data.find(f"{MODEL}.cfg")
    weights = arguments.weights or data.find(f"{MODEL}.weights")
    paths = sorted((arguments.images or data.find("coco-mini")).rglob("*.jpg"))[:PHOTOS]
    detector = darknetpy.Detector(cfg, weights)
    good = [
        Request(post(path.read_bytes()), 200, json.loads(found.to_json())["objects"])
        for path, found in zip(paths, detector.detect(paths), strict=True)
    ]
    if not any(request.objects for request in good):
        raise SystemExit("nothing is found in these images, so answers could not be told apart")
    met = []
    with service(cfg, weights, detector.names) as (process, port):
        if "speed" in parts:
            met.append(speed(port, good, lambda: detector.detect(paths), arguments.rounds))
        if "soak" in parts:
            met.append(soak(process, port, good, bad_requests(paths[0].read_bytes())))
    return int(not all(met))
