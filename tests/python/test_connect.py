"""Calling the C handlers of a pool that tpctl started."""

import concurrent.futures as cf
import os
import signal
import subprocess
from concurrent.futures.process import BrokenProcessPool
from unittest import mock

import tpool
from support import DEADLINE, Case, until


def tpctl(*args, check=True):
    command = [f"{os.environ['TPOOL_BUILD']}/bin/tpctl", *args]
    subprocess.run(command, check=check, capture_output=True, timeout=DEADLINE)


class Connect(Case):
    def setUp(self):
        self.enterContext(mock.patch.dict(os.environ, TPOOL_HOME=str(self.folder()), TPOOL_NAME="test"))
        tpctl("start", "-j", "2", "--module", f"{os.environ['TPOOL_BUILD']}/tests/modules/handlers.so")
        self.client = self.enterContext(tpool.connect())
        self.addCleanup(tpctl, "stop", "--now", check=False)

    def error_of(self, *args):
        return self.client.submit(*args).exception(DEADLINE)

    def test_replies(self):
        inputs = [b"", bytearray(b"a\0b"), bytes(1 << 20)]
        futures = [self.client.submit("echo", data) for data in inputs]
        self.client.close()
        self.assertEqual([future.result(0) for future in futures], inputs)
        with tpool.connect("test") as client:
            self.assertEqual(client.submit("echo", b"again").result(DEADLINE), b"again")

    def test_each_kind_of_failure(self):
        failed = self.error_of("fail", b"7")
        self.assertEqual((type(failed), failed.code, failed.reply), (tpool.TaskFailed, 7, b"7"))
        self.assertEqual(self.error_of("segv", b"").exitcode, -signal.SIGSEGV)
        self.assertIsInstance(self.error_of("hang", b"", 0.01), tpool.TaskTimeout)
        self.assertIsInstance(self.error_of("missing", b""), LookupError)
        self.assertRaises(TypeError, self.client.submit, "echo", "text")
        self.assertRaises(FileNotFoundError, tpool.connect, "missing")

    def test_interrupt(self):
        future = self.client.submit("hang", b"")
        until(future.running)
        self.assertTrue(future.interrupt())
        self.assertRaises(cf.CancelledError, future.result, DEADLINE)

    def test_a_pool_that_has_ended(self):
        tpctl("stop")
        self.assertIsInstance(self.error_of("echo", b""), BrokenProcessPool)
