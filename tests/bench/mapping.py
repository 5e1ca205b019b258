"""tpctl map's placeholders, batches and blocks, each beside the tool that it stands in for. No pool is
running, so map's time includes starting its own."""

import os
import time
from collections.abc import Callable

from rig import Failure, Figures, Rig, Word, installed, run

COMMANDS = 3000
BATCHED_LINES = 1_000_000
PIPED_MB = 500
LINES_PER_MB = 10_000


def timed(rig: Rig, chunk: bytes, repeats: int, *command: Word) -> tuple[float, bytes]:
    """The seconds that the command takes, and its output. Its stdin is written beforehand."""
    path = rig.scratch / "map-stdin"
    try:
        with open(path, "wb") as file:
            file.writelines([chunk] * repeats)
            file.flush()
            os.fsync(file.fileno())
        began = time.perf_counter()
        output = run("sh", "-c", 'exec "$@" <"$0"', path, "env", f"TPOOL_HOME={rig.scratch}/none", *command)
        return time.perf_counter() - began, output
    finally:
        path.unlink()


def lines_per_second(rig: Rig, usual_count: int, pattern: bytes, *command: Word) -> Figures:
    count = rig.sized(usual_count)
    seconds, _ = timed(rig, b"".join(pattern % number for number in range(count)), 1, *command)
    return {"per_s": count / seconds}


def paths(rig: Rig, *command: Word) -> Figures:
    return lines_per_second(rig, COMMANDS, b"takes/%d.wav\n", *command)


def csv_rows(rig: Rig) -> Figures:
    command: list[Word] = [rig.tpctl_path, "map", "-j2", "--csv", "true", "{1}", "{2}"]
    return lines_per_second(rig, COMMANDS, b'takes/%d.wav,"left, right"\r\n', *command)


def batches(rig: Rig, *command: Word) -> Figures:
    return lines_per_second(rig, BATCHED_LINES, b"%d\n", *command, "-n1000", "true")


def blocks(rig: Rig, *command: Word) -> Figures:
    mb = rig.sized(PIPED_MB)
    one_mb = (b"x" * 99 + b"\n") * LINES_PER_MB
    seconds, counts = timed(rig, one_mb, mb, *command, "-j2", "--pipe", "wc", "-l")
    if sum(map(int, counts.split())) != mb * LINES_PER_MB:
        raise Failure("the blocks do not add up to the input's lines")
    return {"mb_per_s": mb / seconds}


def parallel_blocks(rig: Rig) -> Figures:
    variables = f"PARALLEL_HOME={rig.scratch}", "PARALLEL_SHELL=/bin/sh"
    return blocks(rig, *variables, installed("parallel"), "--plain")


MAPPING_PROBES: dict[str, Callable[[Rig], Figures]] = {
    "map-paths": lambda rig: paths(rig, rig.tpctl_path, "map", "-j2", "true", "{.}"),
    "xargs-paths": lambda rig: paths(rig, "xargs", "-P2", "-n1", "true"),
    "map-csv": csv_rows,
    "map-batches": lambda rig: batches(rig, rig.tpctl_path, "map", "-j2"),
    "xargs-batches": lambda rig: batches(rig, "xargs", "-P2"),
    "map-blocks": lambda rig: blocks(rig, rig.tpctl_path, "map"),
    "parallel-blocks": parallel_blocks,
}
