"""Probes whose two sides take short turns. A shared host changes speed severalfold from one second to the next,
as it moves the cores apart or gives them neighbours, and only so do both sides meet the same host."""

import json
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import median

from rig import PATIENCE_S, SOURCES, Failure, Figures, Rig, Unavailable, Word, figures_from, installed, watch_theft
from rows import SWEEP, Point

Probe = Callable[[Rig], Figures]

TURNS, TURN_MS, SWEEP_MS = 16, 40, 60
MOST_STOLEN, MOST_TRIES = 0.05, 3
JAVA_HEAP = ("-Xms64m", "-Xmx64m", "-XX:+AlwaysPreTouch")


def take_turn(sides: list[tuple[str, Callable[[], Figures]]]) -> tuple[float, Figures]:
    """Also gives the share of the CPUs' time that the host took meanwhile."""
    stolen_since = watch_theft()
    figures = {f"{side}.{key}": value for side, measure in sides for key, value in measure().items()}
    return stolen_since(), figures


def take_turns(count: int, sides: dict[str, Callable[[], Figures]]) -> Figures:
    """The median of each side's figures, under keys such as "ours.tasks_per_s". A turn in which the host took the CPUs
    away did not have two cores, so it is taken again by all sides. What counts is the least disturbed turns."""
    turns: list[tuple[float, Figures]] = []
    while sum(stolen <= MOST_STOLEN for stolen, _ in turns) < count and len(turns) < MOST_TRIES * count:
        turns.append(take_turn(list(sides.items())[:: -1 if len(turns) % 2 else 1]))
    kept = [figures for _, figures in sorted(turns, key=lambda turn: turn[0])[:count]]
    return {key: median(figures[key] for figures in kept) for key in kept[0]}


def in_pool(*arguments: Word, ms: int = TURN_MS) -> Probe:
    return lambda rig: figures_from(rig.program("bench_pool"), "-m", rig.sized(ms), *arguments)


def other(program: str, *arguments: Word, ms: int = TURN_MS) -> Probe:
    return lambda rig: figures_from(rig.program(program), rig.sized(ms), *arguments)


def pair(ours: Probe, yardstick: Probe, turns: int = TURNS) -> Probe:
    return lambda rig: take_turns(
        rig.sized(turns), {"ours": lambda: ours(rig), "yardstick": lambda: yardstick(rig)}
    )


@contextmanager
def jdk(queue: str, *prefix: Word) -> Iterator[Callable[[str, int], Figures]]:
    """Yields a way to measure a row of that pool, which stays compiled between the turns."""
    command = ["timeout", "-k5", PATIENCE_S, *prefix, installed("java"), *JAVA_HEAP, SOURCES / "JdkPool.java", queue]
    with subprocess.Popen(list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as java:

        def measure(row: str, ms: int) -> Figures:
            assert java.stdin and java.stdout
            try:
                java.stdin.write(f"{row} {ms}\n".encode())
                return dict(json.loads(java.stdout.readline()))
            except (BrokenPipeError, ValueError) as error:
                raise Failure("the JDK's pool gave no figure") from error

        try:
            measure("echo", 1)  # answered once it has warmed up
            yield measure
        finally:
            java.terminate()


def beside_the_jdk(rig: Rig, row: str, *prefix: Word) -> Figures:
    """The yardstick is the better of its two queues."""
    ms = rig.sized(TURN_MS)
    with jdk("array", *prefix) as array, jdk("linked", *prefix) as linked:
        sides = {
            "array": lambda: array("echo", ms),
            "ours": lambda: figures_from(*prefix, rig.program("bench_pool"), "-m", ms, row),
            "linked": lambda: linked("echo", ms),
        }
        figures = take_turns(rig.sized(2 * TURNS), sides)
        figures["rtt_p99_ns"] = min(queue("round-trip", rig.sized(400))["rtt_p99_ns"] for queue in (array, linked))
    return figures | {"yardstick.tasks_per_s": max(figures["array.tasks_per_s"], figures["linked.tasks_per_s"])}


def sweep(point: Point) -> Probe:
    """Each point has one turn of each side in a round. Those of the largest take seconds."""
    size = point.bytes or "mixed"
    ours, floor = (in_pool("-b", size, "-f", point.in_flight, row, ms=SWEEP_MS) for row in ("sized", "memcpy"))
    yardstick = other("bench_socket_pool", size, point.in_flight, ms=SWEEP_MS)

    def probe(rig: Rig) -> Figures:
        if 2 * point.bytes_in_flight > shutil.disk_usage("/dev/shm").free:
            raise Unavailable("/dev/shm is too small")
        return take_turns(
            1, {"ours": lambda: ours(rig), "yardstick": lambda: yardstick(rig), "memcpy": lambda: floor(rig)}
        )

    return probe


def sized(size: int, in_flight: int, row: str = "sized") -> Probe:
    return in_pool("-b", size, "-f", in_flight, row)


ECHO = in_pool("echo")

TURN_PROBES: dict[str, Probe] = {
    "jdk": lambda rig: beside_the_jdk(rig, "echo"),
    "jdk-one-core": lambda rig: beside_the_jdk(rig, "echo", "taskset", "-c", min(os.sched_getaffinity(0))),
    **{row: pair(in_pool(row), ECHO) for row in ("batch", "limited", "next")},
    "submitters": pair(in_pool("submitters"), ECHO, turns=5),
    "private": pair(other("bench_embedding", "echo"), ECHO),
    **{f"{size}-bytes": pair(sized(size, 1024), ECHO) for size in (32, 64)},
    **{f"{size}-kib": pair(sized(size << 10, 64), sized(32 << 10, 64), turns=10) for size in (48, 64, 128)},
    "round-trip": pair(in_pool("round-trip"), other("bench_limits", "spin")),
    "in-place": pair(sized(1 << 20, 4, "in-place"), other("bench_socket_pool", 1 << 20, 4), turns=5),
    **{point.name: sweep(point) for point in SWEEP},
}
