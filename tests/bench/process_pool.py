"""Python's ProcessPoolExecutor echoing 8 bytes on two workers. Prints one JSON object."""

import json
import multiprocessing
import time
from collections import deque
from concurrent.futures import Executor, ProcessPoolExecutor

WINDOW = 1024
PHASE_S = 0.4
MAPPED_TASKS = 1 << 18
CHUNK = 8192


def echo(payload: bytes) -> bytes:
    return payload


def payload_of(serial: int) -> bytes:
    return serial.to_bytes(8, "little")


def check(reply: bytes, serial: int) -> None:
    if reply != payload_of(serial):
        raise SystemExit("wrong result")


def one_by_one(pool: Executor, seconds: float) -> float:
    start, collected = time.monotonic(), 0
    window = deque(pool.submit(echo, payload_of(serial)) for serial in range(WINDOW))
    while window:
        check(window.popleft().result(), collected)
        collected += 1
        if time.monotonic() - start < seconds:
            window.append(pool.submit(echo, payload_of(collected + len(window))))
    return collected / (time.monotonic() - start)


def in_chunks(pool: Executor) -> float:
    payloads = [payload_of(serial) for serial in range(MAPPED_TASKS)]
    start = time.monotonic()
    if list(pool.map(echo, payloads, chunksize=CHUNK)) != payloads:
        raise SystemExit("wrong result")
    return MAPPED_TASKS / (time.monotonic() - start)


def main() -> None:
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
        one_by_one(pool, PHASE_S / 4)
        print(json.dumps({"tasks_per_s": one_by_one(pool, PHASE_S), "chunked_tasks_per_s": in_chunks(pool)}))


if __name__ == "__main__":
    main()
