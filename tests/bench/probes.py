"""A probe runs one thing once and returns its figures. The rows say which figures are compared."""

import fcntl
import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from functools import cache
from pathlib import Path

from bulk import bulk
from mapping import MAPPING_PROBES
from rig import (
    SOURCES,
    Failure,
    Figures,
    Rig,
    Unavailable,
    Word,
    cpu_seconds,
    figures_from,
    in_background,
    installed,
    pss_mb,
    run,
)
from rows import PYTHON_PEERS
from scheduling import SCHEDULING_PROBES
from turns import TURN_PROBES, Probe, in_pool, other

COMMANDS = 3000
SLOW_COMMANDS = 300
TIMED_RUNS = 200
ZLIB_BYTES = 16_000_000


def expect(actual: object, wanted: object, what: str) -> None:
    if actual != wanted:
        raise Failure(f"{what}: expected {wanted!r:.80} but got {actual!r:.80}")


def per_second(count: int, action: Callable[[], object]) -> Figures:
    start = time.perf_counter()
    action()
    return {"per_s": count / (time.perf_counter() - start)}


def numbered_lines(count: int) -> bytes:
    return b"".join(b"%d\n" % number for number in range(count))


# ---- Python ----


@cache
def python_with_tpool(build: Path) -> Path:
    run("bash", SOURCES.parent / "python/install.sh", build / "tests/python")
    return build / "tests/python/venv/bin/python"


def python_pool(pool: str, work: str) -> Probe:
    def probe(rig: Rig) -> Figures:
        python = python_with_tpool(rig.build)
        for package in filter(None, [pool == "pebble" and "pebble", work == "array" and "numpy"]):
            if run(python, "-c", f"import importlib.util as u; print(u.find_spec('{package}'))") == b"None\n":
                raise Unavailable(f"{package} is not installed")
        return figures_from(python, "-B", SOURCES / "python_pools.py", pool, work, rig.sized(800))

    return probe


# ---- The library ----


def library(*arguments: Word) -> Probe:
    return in_pool(*arguments, ms=600)


def embedded(row: str) -> Probe:
    return other("bench_embedding", row, ms=600)


def round_trip_beside_busy(rig: Rig) -> Figures:
    spin = ("sh", "-c", "while :; do :; done")
    with in_background(*spin), in_background(*spin):
        return library("round-trip")(rig)


def trickle(rig: Rig) -> Figures:
    with rig.pool("--module", rig.module("handlers")):
        pids = rig.pool_processes()
        before = cpu_seconds(pids)
        own = library("-p", os.environ["TPOOL_NAME"], "trickle")(rig)
        spent = cpu_seconds(pids) - before + own["submitter_cpu_s"]
    return {"cpu_percent": 100 * spent / own["elapsed_s"]}


def full_queue(places: int) -> Probe:
    def probe(rig: Rig) -> Figures:
        with rig.pool("--module", rig.module("handlers"), "--queue", places):
            rig.tpctl("pause")
            return library("-p", os.environ["TPOOL_NAME"], "full-queue")(rig)

    return probe


@cache
def header_list(most_bytes: int) -> bytes:
    names = []
    for path in sorted(Path("/usr/include").rglob("*.h")):
        if most_bytes > 0 and path.is_file():
            most_bytes -= path.stat().st_size
            names.append(bytes(path) + b"\0")
    if not names:
        raise Unavailable("/usr/include holds no headers")
    return b"".join(names)


def compress_headers(rig: Rig, *options: str) -> Figures:
    totals = run(rig.build / "tests/demo/demo_client", *options, stdin=header_list(rig.sized(ZLIB_BYTES)))
    _, _, _, size, _, _, seconds = totals.splitlines()[-1].split()
    return {"mb_per_s": int(size) / float(seconds) / 1e6}


def zlib_in_pool(rig: Rig) -> Figures:
    with rig.pool("--module", rig.module("demo_module")):
        return compress_headers(rig)


# ---- Jobs and commands ----


def time_submit(rig: Rig) -> Figures:
    return rig.time_command(TIMED_RUNS, rig.tpctl_path, "submit", "true")


def submit(rig: Rig, syncs: bool = False) -> Figures:
    with rig.pool(syncs=syncs):
        figures = time_submit(rig)
        rig.tpctl("wait")
        expect(rig.status("completed"), rig.sized(TIMED_RUNS), "jobs run")
    return figures | {"per_s": 1e9 / figures["run_ns"]}


def run_true(rig: Rig) -> Figures:
    with rig.pool():
        return rig.time_command(TIMED_RUNS, rig.tpctl_path, "run", "true")


def queue_of(jobs: int) -> Probe:
    def probe(rig: Rig) -> Figures:
        count = rig.sized(jobs) if jobs else 0
        with rig.pool() as store:
            rig.tpctl("pause")
            rig.fill(count)
            expect(rig.status("queued"), count, "jobs queued")
            figures = {"pss_mb": pss_mb(rig.pool_processes())}
            with closing(sqlite3.connect(f"{store.as_uri()}?mode=ro", uri=True)) as records:
                (figures["environments"],) = records.execute("SELECT count(*) FROM environments").fetchone()
            return figures | time_submit(rig)

    return probe


def idle(rig: Rig) -> Figures:
    with rig.pool():
        rig.fill(10)
        rig.tpctl("wait")
        return {"pss_mb": pss_mb(rig.pool_processes())}


def drain(rig: Rig, syncs: bool = False) -> Figures:
    count = rig.sized(COMMANDS)
    with rig.pool(syncs=syncs):
        rig.tpctl("pause")
        rig.fill(count)
        figures = per_second(count, lambda: (rig.tpctl("resume"), rig.tpctl("wait")))
        expect(rig.status("completed"), count, "jobs run")
    return figures


def map_true(rig: Rig) -> Figures:
    count = rig.sized(COMMANDS)
    lines = numbered_lines(count)
    with rig.pool():
        figures = per_second(count, lambda: rig.tpctl("map", "true", stdin=lines))
        expect(rig.status("completed"), count, "commands run")
    return figures


def map_handler(rig: Rig) -> Figures:
    count = rig.sized(200_000)
    lines = numbered_lines(count)
    outputs: list[bytes] = []
    with rig.pool("--module", rig.module("handlers")):
        figures = per_second(
            count, lambda: outputs.append(rig.tpctl("map", "--handler", "echo", stdin=lines))
        )
    expect(sorted(outputs[0].split(), key=int), lines.split(), "replies")
    return figures


def map_long_line(megabytes: int) -> Probe:
    def probe(rig: Rig) -> Figures:
        line = b"x" * rig.sized(megabytes * 1_000_000) + b"\n"
        with rig.pool("--module", rig.module("handlers")):
            return per_second(
                megabytes, lambda: expect(rig.tpctl("map", "--handler", "echo", stdin=line), line, "reply")
            )

    return probe


def bridge(rig: Rig) -> Figures:
    installed("redis-server")
    return {"per_s": float(run("bash", SOURCES.parent / "bridge/rate.sh", rig.build, rig.sized(20_000)))}


# ---- Many records ----


@cache
def home_with_records(rig: Rig, count: int) -> Path:
    """A few jobs really run, and SQL copies their records: running a million would take many minutes."""
    home, seeds = rig.scratch / f"records-{count}", 100
    with rig.pool(home=home) as store:
        rig.fill(seeds)
        rig.tpctl("wait")
    with closing(sqlite3.connect(store)) as records, records:
        names = records.execute("SELECT name FROM pragma_table_info('jobs') WHERE name != 'id'")
        columns = ", ".join(name for (name,) in names)
        records.executemany(
            f"INSERT INTO jobs ({columns}) SELECT {columns} FROM jobs WHERE id <= ?",
            [(seeds,)] * (count // seeds - 1),
        )
        expect(records.execute("SELECT count(*) FROM jobs").fetchone(), (count,), "records")
    os.sync()  # or writing them out would disturb the next probes
    return home


def records_of(usual_count: int) -> Probe:
    def probe(rig: Rig) -> Figures:
        count = rig.sized(usual_count)
        with rig.pool(home=home_with_records(rig, count)):
            commands: dict[str, list[Word]] = {
                "show": ["show", count // 2],
                "status": ["status"],
                "wait_id": ["wait", count // 2],
                "wait": ["wait"],
                "submit": ["submit", "true"],
            }
            figures = {
                f"{name}_ns": rig.time_command(60, rig.tpctl_path, *words)["run_ns"]
                for name, words in commands.items()
            }
            rig.tpctl("wait")
            listing = rig.time_command(1, rig.tpctl_path, "list")
        return figures | {"list_record_ns": listing["run_ns"] / count, "list_mb": listing["peak_bytes"] / 1e6}

    return probe


# ---- Yardsticks and peers ----


def glib(rig: Rig) -> Figures:
    if not rig.program("bench_glib_pool").exists():
        raise Unavailable("GLib's headers are not installed")
    return figures_from(rig.program("bench_glib_pool"))


def true_for_each_line(count: int, *command: Word) -> Figures:
    lines = numbered_lines(count)
    return per_second(count, lambda: run(*command, "true", stdin=lines))


def gnu_parallel(rig: Rig) -> Figures:
    """With the lightest shell, and no buffering of output."""
    program = installed("parallel")
    if b"GNU" not in run("sh", "-c", '"$0" --version || true', program):
        raise Unavailable("this parallel is not GNU's")
    return true_for_each_line(
        rig.sized(SLOW_COMMANDS),
        "env",
        f"PARALLEL_HOME={rig.scratch}",
        "PARALLEL_SHELL=/bin/sh",
        program,
        "--plain",
        "--ungroup",
        "-j2",
    )


def task_spooler(rig: Rig) -> Figures:
    """On a socket of its own, and keeping no output."""
    tsp, count = installed("tsp"), rig.sized(SLOW_COMMANDS)
    os.environ["TS_SOCKET"] = str(rig.scratch / "tsp")
    try:
        run(tsp, "-S", 2)
        # It has no pause, so a job that takes both slots waits for this lock while the queue fills.
        with open(rig.scratch / "gate", "wb") as gate:
            fcntl.flock(gate, fcntl.LOCK_EX)
            run(tsp, "-N", 2, "flock", gate.name, "echo")
            figures = rig.time_command(SLOW_COMMANDS, tsp, "-n", "true")
        figures |= per_second(count, lambda: run(tsp, "-w"))
        for job_id in range(max(count - 10, 1), count):  # the last need not have ended last
            run(tsp, "-w", job_id)
        jobs = [line.split() for line in run(tsp, "-l").splitlines() if line.endswith(b" true")]
        expect([(job[1], job[3]) for job in jobs], [(b"finished", b"0")] * count, "task-spooler's jobs")
    finally:
        run(tsp, "-K")
    return figures


# In the order in which a round runs them, with whatever is compared close together.
PROBES: dict[str, Probe] = {
    **SCHEDULING_PROBES,
    "glib": glib,
    **TURN_PROBES,
    "rested": library("rested"),
    "bare-rested": other("bench_limits", "rested"),
    "bare-crashes": other("bench_limits", "crashes", ms=800),
    "crashes": library("crashes"),
    "preloaded": embedded("preloaded"),
    "unpreloaded": embedded("unpreloaded"),
    "busy": round_trip_beside_busy,
    "trickle": trickle,
    "zlib": zlib_in_pool,
    "zlib-alone": lambda rig: compress_headers(rig, "--alone"),
    "20-workers": library("-w", 20, "echo"),
    "200-workers": library("-w", 200, "echo"),
    "20-clients": library("-w", 2, "-c", 20, "-f", 64, "submitters"),
    "200-clients": library("-w", 2, "-c", 200, "-f", 64, "submitters"),
    **{f"full-{places}": full_queue(places) for places in (500, 5_000, 50_000, 500_000)},
    "burst": library("burst"),
    "hoarders": library("hoarders"),
    "large-host": embedded("large-host"),
    "small-host": embedded("small-host"),
    "true": lambda rig: rig.time_command(TIMED_RUNS, installed("true")),
    "run": run_true,
    "submit": submit,
    "submit-synced": lambda rig: submit(rig, syncs=True),
    "idle": idle,
    "long-queue": queue_of(100_000),
    "empty-queue": queue_of(0),
    "task-spooler": task_spooler,
    "drain-synced": lambda rig: drain(rig, syncs=True),
    "drain": drain,
    "xargs": lambda rig: true_for_each_line(rig.sized(COMMANDS), "xargs", "-P2", "-n1"),
    "map": map_true,
    "parallel": gnu_parallel,
    **MAPPING_PROBES,
    "map-handler": map_handler,
    "10-mb-line": map_long_line(10),
    "100-mb-line": map_long_line(100),
    "bridge": bridge,
    **{
        f"python-{work}-{pool}": python_pool(pool, work)
        for work, peer in PYTHON_PEERS.items()
        for pool in ("tpool", peer)
    },
    "bulk": bulk,
    "100k-records": records_of(100_000),
    "million-records": records_of(1_000_000),
}
