"""What priorities, and jobs that wait for a GPU or a time, cost the other jobs."""

import time

from rig import Failure, Figures, Rig, Word, run

JOBS = 100_000
DRAINED = 3000
PRIORITIES = 100
TIMED_RUNS = 200
WINDOW_MS = 2000
MOST_WINDOWS = 300


def fill(rig: Rig, count: int, *options: Word) -> None:
    run(rig.program("bench_fill"), count, *options, "true")


def long_queue(rig: Rig, is_mixed: bool) -> Figures:
    """Only the start of the drain is timed, since that is when the queue is long."""
    with rig.pool("--paused"):
        for batch in range(PRIORITIES):
            priority = batch * 37 % PRIORITIES - PRIORITIES // 2 if is_mixed else 0
            fill(rig, rig.sized(JOBS) // PRIORITIES, f"--priority={priority}")
        figures = rig.time_command(TIMED_RUNS, rig.tpctl_path, "submit", f"--priority={int(is_mixed)}", "true")
        began = time.perf_counter()
        rig.tpctl("resume")
        # A quick run's window can pass on a busy machine before any job has ended.
        for _ in range(MOST_WINDOWS):
            time.sleep(rig.sized(WINDOW_MS) / 1000)
            if completed := rig.status("completed"):
                return figures | {"per_s": completed / (time.perf_counter() - began)}
        raise Failure("no job ended")


def drain_past_waiting(rig: Rig) -> Figures:
    half, count = rig.sized(JOBS) // 2, rig.sized(DRAINED)
    with rig.pool("--gpus", "0"):
        # The job that holds the GPU gets a worker of its own.
        rig.tpctl("set", "-j", rig.status("core") + 1)
        rig.tpctl("prestart", "--all")
        rig.tpctl("submit", "--gpus", 1, "sleep", "infinity")
        fill(rig, half, "--gpus", 1)
        fill(rig, half, "--at", "+1d")
        rig.tpctl("pause")
        fill(rig, count - 1)
        last = int(rig.tpctl("submit", "true"))
        began = time.perf_counter()
        rig.tpctl("resume")
        rig.tpctl("wait", last)
        seconds = time.perf_counter() - began
        if rig.status("waiting") != 2 * half:
            raise Failure("the jobs that were to wait did not")
    return {"per_s": count / seconds}


SCHEDULING_PROBES = {
    "equal-queue": lambda rig: long_queue(rig, is_mixed=False),
    "mixed-queue": lambda rig: long_queue(rig, is_mixed=True),
    "past-waiting": drain_past_waiting,
}
