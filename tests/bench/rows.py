"""The rows of the benchmark: which figure stands beside which, and what their ratio has to be."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Figure:
    probe: str
    key: str
    label: str = ""  # of a yardstick


def describe_size(size: int) -> str:
    """Such as "24 B", "64 KiB" or "4 KiB + 1"."""
    for unit, scale in (("MiB", 1 << 20), ("KiB", 1 << 10)):
        if size >= scale:
            return f"{size // scale} {unit}" + (f" + {size % scale}" if size % scale else "")
    return f"{size} B" if size else "mixed"


@dataclass(frozen=True)
class Point:
    """One of the sweep."""

    bytes: int  # or 0, for the mix of sizes.h
    in_flight: int

    @property
    def name(self) -> str:
        return f"sweep-{self.bytes or 'mixed'}x{self.in_flight}"

    @property
    def bytes_in_flight(self) -> int:
        return (self.bytes or 1 << 17) * self.in_flight


# The odd ones are just past a threshold: the slot, its annex, an extent of one page, and a copied input.
SIZES = [8, 24, 25, 64, 65, 256, 1024, 4096, 4097, 16384, 32768, 32769, *(1 << power for power in range(16, 25, 2)), 0]
DEPTHS = [1, 8, 64, 1024]
SWEEP = [point for size in SIZES for depth in DEPTHS if (point := Point(size, depth)).bytes_in_flight <= 1 << 30]


@dataclass(frozen=True)
class Row:
    """`must` and `aim` bound ours divided by the yardstick, or ours itself where there is no yardstick."""

    name: str
    title: str
    unit: str
    ours: Figure
    yardstick: Figure | None = None
    must: float | None = None
    aim: float | None = None
    point: Point | None = None


def more_is_better(unit: str) -> bool:
    return unit.endswith("/s")


def in_turns(
    name: str, title: str, label: str, must: float | None, aim: float, probe: str = "", unit: str = "tasks/s"
) -> Row:
    probe, key = probe or name, "mb_per_s" if unit == "MB/s" else "tasks_per_s"
    return Row(name, title, unit, Figure(probe, f"ours.{key}"), Figure(probe, f"yardstick.{key}", label), must, aim)


def in_the_sweep(point: Point) -> Row:
    title = f"Echo of {describe_size(point.bytes)}, {point.in_flight:,} in flight"
    return replace(in_turns(point.name, title, "socket pool", must=1, aim=3, unit="MB/s"), point=point)


def at_a_million(name: str, title: str, unit: str, key: str) -> Row:
    return Row(
        f"million-{name}",
        f"{title}, a million records",
        unit,
        Figure("million-records", key),
        Figure("100k-records", key, "100,000 records"),
        must=1.5,
    )


PYTHON_PEERS = {
    **dict.fromkeys(["int", "instance", "as-completed", "one", "array", "life"], "standard"),
    "map": "multiprocessing",
    "crashes": "pebble",
}


def in_python(work: str, title: str, must: float, aim: float, unit: str = "tasks/s") -> Row:
    peer = PYTHON_PEERS[work]
    label = {"standard": "standard executor", "multiprocessing": "Pool.map", "pebble": "Pebble"}[peer]
    key = "per_s" if more_is_better(unit) else "each_ns"
    ours, yardstick = Figure(f"python-{work}-tpool", key), Figure(f"python-{work}-{peer}", key, label)
    return Row(f"py-{work}", title, unit, ours, yardstick, must, aim)


ECHO = Figure("jdk", "ours.tasks_per_s")
LIFE = Figure("small-host", "life_ns", "small host")
PRELOADED = Figure("preloaded", "tasks_per_s")
DRAIN = Figure("drain", "per_s")
MAP = Figure("map", "per_s")
TRUE = Figure("true", "run_ns", "running true")
XARGS = Figure("xargs", "per_s", "xargs -P2 -n1")

GROUPS: dict[str, list[Row]] = {
    "library": [
        in_turns("echo", "8-byte echo, 1,024 in flight", "JDK pool", must=3, aim=5, probe="jdk"),
        in_turns("one-core", "Echo, everything on one core", "JDK pool, one core", must=1, aim=2, probe="jdk-one-core"),
        in_turns("submitters", "Echo, four submitters on four workers", "one submitter", must=0.5, aim=1),
        in_turns("batch", "Echo in batches of 256", "single submits", must=1.2, aim=2),
        in_turns("limited", "Echo with a time limit on each task", "without", must=0.7, aim=0.95),
        in_turns("next", "Echo through tp_next", "tp_wait", must=0.75, aim=1),
        *(
            in_turns(f"{size}-bytes", f"Echo of {size} bytes", "8 bytes", must=0.6, aim=0.9)
            for size in (32, 64)
        ),
        *(
            in_turns(f"{size}-kib", f"Echo of {size} KiB, 64 in flight", "32 KiB", must=0.5, aim=0.9, unit="MB/s")
            for size in (48, 64, 128)
        ),
        in_turns("in-place", "1 MiB echo in place, 4 in flight", "socket pool", must=None, aim=3, unit="MB/s"),
        Row(
            "round-trip",
            "Round trip, median",
            "ns",
            Figure("round-trip", "ours.rtt_p50_ns"),
            Figure("round-trip", "yardstick.rtt_ns", "bare spin"),
            must=2.5,
            aim=1.5,
        ),
        Row(
            "rested",
            "Round trip after a 1 ms rest, median",
            "ns",
            Figure("rested", "rtt_p50_ns"),
            Figure("bare-rested", "rtt_ns", "bare semaphores"),
            must=1.5,
            aim=1,
        ),
        Row(
            "p99",
            "Round trip, p99",
            "ns",
            Figure("round-trip", "ours.rtt_p99_ns"),
            Figure("jdk", "rtt_p99_ns", "JDK pool"),
        ),
        Row("p99-busy", "Round trip beside two busy processes, p99", "ns", Figure("busy", "rtt_p99_ns")),
        Row(
            "crashes",
            "Tasks that all segfault, with reports, 32 in flight",
            "tasks/s",
            Figure("crashes", "tasks_per_s"),
            Figure("bare-crashes", "tasks_per_s", "bare fork and fault"),
            must=0.3,
            aim=0.7,
        ),
        Row("trickle", "CPU use at 100 tasks a second", "% of a core", Figure("trickle", "cpu_percent")),
        Row(
            "zlib",
            "Compressing C headers with zlib",
            "MB/s",
            Figure("zlib", "mb_per_s"),
            Figure("zlib-alone", "mb_per_s", "one process"),
        ),
    ],
    "sweep": [in_the_sweep(point) for point in SWEEP],
    "embedding": [
        Row("create", "Create a private pool, run a task, close it", "ns", LIFE, TRUE, must=10, aim=4),
        Row(
            "large-host",
            "Create, run and close, from a 2 GB heap",
            "ns",
            Figure("large-host", "life_ns"),
            LIFE,
            must=1.5,
            aim=1,
        ),
        Row(
            "preload",
            "Tasks that all segfault, with a preloaded init of 200 ms",
            "tasks/s",
            PRELOADED,
            Figure("unpreloaded", "tasks_per_s", "not preloaded"),
            must=50,
        ),
        Row(
            "preload-free",
            "Tasks that all segfault, preloaded",
            "tasks/s",
            PRELOADED,
            Figure("crashes", "tasks_per_s", "no init"),
            aim=1,
        ),
        in_turns("private", "Echo in a private pool", "named pool", must=0.9, aim=1),
    ],
    "commands": [
        Row(
            "submit",
            "One tpctl submit",
            "ns",
            Figure("submit", "run_ns"),
            TRUE,
            must=3,
            aim=1.2,
        ),
        Row(
            "submit-synced",
            "Submits in a row, each synced",
            "jobs/s",
            Figure("submit-synced", "per_s"),
            Figure("submit", "per_s", "--no-sync"),
            must=0.5,
        ),
        Row(
            "submit-queued",
            "One submit, 100,000 jobs queued",
            "ns",
            Figure("long-queue", "run_ns"),
            Figure("empty-queue", "run_ns", "none queued"),
            must=1.3,
            aim=1,
        ),
        Row("drain", "Recorded true jobs, draining", "jobs/s", DRAIN, XARGS, must=0.6, aim=0.9),
        Row(
            "drain-synced",
            "Recorded true jobs, draining, each start synced",
            "jobs/s",
            Figure("drain-synced", "per_s"),
            Figure("drain", "per_s", "--no-sync"),
            must=0.5,
        ),
        Row(
            "submit-mixed",
            "One submit, 100,000 jobs of mixed priority queued",
            "ns",
            Figure("mixed-queue", "run_ns"),
            Figure("empty-queue", "run_ns", "none queued"),
            must=1.3,
        ),
        Row(
            "drain-mixed",
            "Draining, 100,000 jobs of mixed priority queued",
            "jobs/s",
            Figure("mixed-queue", "ours.per_s"),
            Figure("mixed-queue", "yardstick.per_s", "equal jobs"),
            must=0.8,
        ),
        Row(
            "drain-waiting",
            "Draining, 100,000 others waiting for a GPU or a time",
            "jobs/s",
            Figure("past-waiting", "per_s"),
            Figure("drain", "per_s", "none waiting"),
            must=0.8,
        ),
        Row("run", "One tpctl run true", "ns", Figure("run", "run_ns"), TRUE),
        Row("map", "tpctl map true", "lines/s", MAP, XARGS, must=0.9, aim=1),
        Row(
            "map-paths",
            "tpctl map true {.}",
            "lines/s",
            Figure("map-paths", "per_s"),
            Figure("xargs-paths", "per_s", "xargs -P2 -n1"),
            must=0.9,
            aim=1.2,
        ),
        Row(
            "map-csv",
            "tpctl map --csv true {1} {2}",
            "lines/s",
            Figure("map-csv", "per_s"),
            Figure("xargs-paths", "per_s", "xargs -P2 -n1"),
            must=0.9,
            aim=1.2,
        ),
        Row(
            "map-batches",
            "tpctl map -n 1000 true, a million lines",
            "lines/s",
            Figure("map-batches", "per_s"),
            Figure("xargs-batches", "per_s", "xargs -P2 -n1000"),
            must=0.7,
            aim=1,
        ),
        Row(
            "map-blocks",
            "tpctl map --pipe wc -l, 500 MB",
            "MB/s",
            Figure("map-blocks", "mb_per_s"),
            Figure("parallel-blocks", "mb_per_s", "parallel --pipe"),
            must=2,
            aim=5,
        ),
        Row("map-handler", "tpctl map --handler echo", "lines/s", Figure("map-handler", "per_s")),
        Row("bridge", "Echo through Redis and tpool-bridge", "tasks/s", Figure("bridge", "per_s")),
        Row("memory-idle", "Memory (PSS), idle", "MB", Figure("idle", "pss_mb"), must=8, aim=4),
        Row(
            "memory-queued",
            "Memory (PSS), 100,000 jobs queued",
            "MB",
            Figure("long-queue", "pss_mb"),
            must=64,
            aim=32,
        ),
    ],
    "python": [
        in_python("int", "submit and result of an int, 1,024 in flight", must=50, aim=200),
        in_python("instance", "The same with an instance of a small class", must=8, aim=20),
        in_python("as-completed", "Ints through as_completed", must=12, aim=30),
        in_python("one", "One task at a time", must=50, aim=200),
        in_python("array", "An 8 MB array there and back", must=3, aim=8),
        in_python("map", "An item of map over 200,000 ints, with no chunks", must=3, aim=1, unit="ns"),
        in_python("life", "Start, one task and shutdown", must=2, aim=1, unit="ns"),
        in_python("crashes", "Python tasks that all segfault", must=10, aim=50),
    ],
    "peers": [
        Row("glib", "8-byte echo", "tasks/s", ECHO, Figure("glib", "tasks_per_s", "GThreadPool")),
        Row(
            "tsp-submit",
            "One submit to a held queue",
            "ns",
            Figure("empty-queue", "run_ns"),
            Figure("task-spooler", "run_ns", "task-spooler"),
        ),
        Row(
            "tsp-drain",
            "Queued true jobs, draining",
            "jobs/s",
            DRAIN,
            Figure("task-spooler", "per_s", "task-spooler"),
        ),
        Row("parallel", "true for each line", "lines/s", MAP, Figure("parallel", "per_s", "GNU parallel")),
    ],
    "scale": [
        at_a_million("submit", "submit", "ns", "submit_ns"),
        at_a_million("show", "show", "ns", "show_ns"),
        at_a_million("status", "status", "ns", "status_ns"),
        at_a_million("wait-id", "wait ID", "ns", "wait_id_ns"),
        at_a_million("wait", "wait", "ns", "wait_ns"),
        at_a_million("list", "list, time a record", "ns", "list_record_ns"),
        at_a_million("list-memory", "list, peak memory", "MB", "list_mb"),
        *(
            Row(
                f"bulk-{key}",
                f"Longest submit while 300,000 jobs are {what}",
                "ns",
                Figure("bulk", f"{key}_ns"),
                must=2e8,
                aim=1e8,
            )
            for key, what in {
                "resume": "resumed",
                "adopt": "adopted by a new keeper",
                "stop": "cancelled by stop --now",
                "retry": "retried",
                "cancel": "cancelled",
                "wait": "waited for and marked as reported",
                "clean": "cleaned",
            }.items()
        ),
        Row(
            "workers",
            "Echo on 200 workers",
            "tasks/s",
            Figure("200-workers", "tasks_per_s"),
            Figure("20-workers", "tasks_per_s", "20 workers"),
            must=0.5,
        ),
        Row(
            "clients",
            "Echo from 200 clients",
            "tasks/s",
            Figure("200-clients", "tasks_per_s"),
            Figure("20-clients", "tasks_per_s", "20 clients"),
            must=0.5,
        ),
        *(
            Row(
                f"full-{places // 1000}k",
                f"Cancel, submit and be refused, queue of {places:,}",
                "ns",
                Figure(f"full-{places}", "each_ns"),
                Figure("full-500", "each_ns", "queue of 500"),
                must=2,
            )
            for places in (5_000, 50_000, 500_000)
        ),
        Row(
            "burst",
            "Open and close, after 400,000 tasks at once",
            "ns",
            Figure("burst", "after_ns"),
            Figure("burst", "fresh_ns", "fresh pool"),
            must=2,
        ),
        Row(
            "hoarders",
            "Echo through tp_next, beside a million held results",
            "tasks/s",
            Figure("hoarders", "after_per_s"),
            Figure("hoarders", "fresh_per_s", "fresh pool"),
            must=0.5,
        ),
        Row(
            "long-line",
            "map --handler on one line of 100 MB",
            "MB/s",
            Figure("100-mb-line", "per_s"),
            Figure("10-mb-line", "per_s", "10 MB"),
            must=0.5,
        ),
        Row(
            "environments",
            "Environments stored for 100,000 equal ones",
            "stored",
            Figure("long-queue", "environments"),
            must=1,
        ),
    ],
}
