"""The rows of the benchmark: which figure stands beside which, and what their ratio has to be."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    probe: str
    key: str
    label: str = ""  # of a yardstick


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


def more_is_better(unit: str) -> bool:
    return unit.endswith("/s")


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


ECHO = Figure("echo", "tasks_per_s")
BATCH = Figure("batch", "tasks_per_s")
LIFE = Figure("small-host", "life_ns", "small host")
PRELOADED = Figure("preloaded", "tasks_per_s")
DRAIN = Figure("drain", "per_s")
MAP = Figure("map", "per_s")
JDK = Figure("jdk", "tasks_per_s", "JDK pool")
SOCKET_POOL = Figure("socket-pool", "mb_per_s_1mib", "socket pool")
TRUE = Figure("true", "run_ns", "running true")
XARGS = Figure("xargs", "per_s", "xargs -P2 -n1")

GROUPS: dict[str, list[Row]] = {
    "library": [
        Row("echo", "8-byte echo, 1,024 in flight", "tasks/s", ECHO, JDK, must=2, aim=5),
        Row(
            "submitters",
            "Echo, four submitters on four workers",
            "tasks/s",
            Figure("submitters", "tasks_per_s"),
            Figure("echo", "tasks_per_s", "one submitter"),
            must=0.5,
            aim=1,
        ),
        Row(
            "one-core",
            "Echo, everything on one core",
            "tasks/s",
            Figure("one-core", "tasks_per_s"),
            Figure("jdk-one-core", "tasks_per_s", "JDK pool, one core"),
            must=1,
            aim=2,
        ),
        Row("batch", "Echo in batches of 256", "tasks/s", BATCH, JDK),
        Row(
            "round-trip",
            "Round trip, median",
            "ns",
            Figure("round-trip", "rtt_p50_ns"),
            Figure("limits", "spin_rtt_ns", "bare spin"),
            must=4,
            aim=2,
        ),
        Row(
            "rested",
            "Round trip after a 1 ms rest, median",
            "ns",
            Figure("rested", "rtt_p50_ns"),
            Figure("limits", "sem_after_rest_rtt_ns", "bare semaphores"),
            must=1.5,
            aim=1,
        ),
        Row(
            "p99",
            "Round trip, p99",
            "ns",
            Figure("round-trip", "rtt_p99_ns"),
            Figure("jdk", "rtt_p99_ns", "JDK pool"),
        ),
        Row("p99-busy", "Round trip beside two busy processes, p99", "ns", Figure("busy", "rtt_p99_ns")),
        Row(
            "crashes",
            "Tasks that all segfault, with reports, 32 in flight",
            "tasks/s",
            Figure("crashes", "tasks_per_s"),
            Figure("limits", "crash_refork_per_s", "bare fork and fault"),
            must=0.3,
            aim=0.7,
        ),
        Row("large", "1 MiB echo, 4 in flight", "MB/s", Figure("large", "mb_per_s"), SOCKET_POOL, must=1),
        Row(
            "in-place",
            "1 MiB echo, in-place buffers",
            "MB/s",
            Figure("in-place", "mb_per_s"),
            SOCKET_POOL,
            aim=3,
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
        Row(
            "private",
            "Echo in a private pool",
            "tasks/s",
            Figure("private-echo", "tasks_per_s"),
            Figure("echo", "tasks_per_s", "named pool"),
            must=0.9,
            aim=1,
        ),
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
            Figure("mixed-queue", "per_s"),
            Figure("equal-queue", "per_s", "equal jobs"),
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
