"""What the behaviour tests share: tasks that any start method can import, and waits with deadlines."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import textwrap
import time
import unittest
from pathlib import Path

import tpool

DEADLINE = 60
METHODS = ("fork", "forkserver", "spawn")


def identity(value):
    return value


def fail(error):
    raise error


def until(condition):
    deadline = time.monotonic() + DEADLINE
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError("the condition never held")
        time.sleep(0.002)
    return value


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


class Gate:
    """A task that says which worker it is in, and stays there until it is let through."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def __call__(self):
        try:
            (self.folder / "entered").symlink_to(str(os.getpid()))
            until((self.folder / "open").exists)
        finally:
            (self.folder / "left").touch()

    def worker(self):
        until((self.folder / "entered").is_symlink)
        return int(os.readlink(self.folder / "entered"))

    def open(self):
        (self.folder / "open").touch()

    def was_left(self):
        return (self.folder / "left").exists()


class Case(unittest.TestCase):
    method = "fork"

    @property
    def context(self):
        return multiprocessing.get_context(self.method)

    def folder(self):
        """It outlasts the test's own clean-up, until which a worker may still write there."""
        return Path(self.enterClassContext(tempfile.TemporaryDirectory()))

    def gate(self):
        return Gate(self.folder())

    def executor(self, workers=1, **options):
        executor = tpool.ProcessPoolExecutor(workers, self.context, **options)
        self.addCleanup(executor.shutdown)
        self.addCleanup(executor.kill_workers)
        return executor

    def assert_serves(self, executor):
        self.assertEqual(executor.submit(abs, -7).result(DEADLINE), 7)

    def start_script(self, text, *args):
        """In the script, `executor` makes one with this test's start method."""
        path = self.folder() / "script.py"
        path.write_text(textwrap.dedent(f"""
            import multiprocessing, os, sys, time, tpool
            sys.path.append({os.path.dirname(os.path.abspath(__file__))!r})
            from support import *
            def executor():
                return tpool.ProcessPoolExecutor(1, multiprocessing.get_context({self.method!r}))
        """) + textwrap.dedent(text))
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
        script = self.enterContext(subprocess.Popen(
            [sys.executable, "-B", path, *args], env=environment, text=True,
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE))
        self.addCleanup(script.kill)
        return script

    def run_script(self, text, code=0):
        script = self.start_script(text)
        out, errors = script.communicate(timeout=DEADLINE)
        self.assertEqual(script.returncode, code, errors)
        return out, errors
