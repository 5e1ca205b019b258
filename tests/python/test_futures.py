"""The futures are real ones."""

import asyncio
import concurrent.futures as cf
import gc
import queue
import threading
import time
import weakref

import tpool
from support import DEADLINE, Case, fail, identity, until


class Futures(Case):
    def test_states(self):
        executor, gate = self.executor(), self.gate()
        first, second = executor.submit(gate), executor.submit(abs, 1)
        gate.worker()
        self.assertIsInstance(first, cf.Future)
        self.assertIsInstance(first, tpool.Future)
        self.assertEqual((first.running(), first.cancel(), first.done()), (True, False, False))
        self.assertIn("state=pending", repr(second))
        self.assertEqual((second.running(), second.cancel(), second.cancelled()), (False, True, True))
        self.assertRaises(cf.CancelledError, second.result)
        self.assertEqual(cf.wait([second], 0).done, {second})
        self.assertRaises(TimeoutError, first.result, 0)
        self.assertRaises(TimeoutError, first.exception, timeout=0.01)
        gate.open()
        until(first.done)
        self.assertEqual((first.result(), first.exception(), first.interrupt()), (None, None, False))
        self.assertRaises(cf.InvalidStateError, first.set_result, 1)

    def test_wait_and_as_completed_among_other_futures(self):
        executor, threads = self.executor(2), self.enterContext(cf.ThreadPoolExecutor(2))
        for _ in range(10):
            futures = [(executor if n % 9 else threads).submit(identity, [n] if n % 2 else n)
                       for n in range(200)]
            self.assertFalse(cf.wait(futures[:100], DEADLINE).not_done)
            self.assertCountEqual(cf.as_completed(futures, DEADLINE), futures)

    def test_first_exception(self):
        executor = self.executor(2)
        held, failed = executor.submit(self.gate()), executor.submit(fail, KeyError())
        self.assertEqual(cf.wait([held, failed], DEADLINE, cf.FIRST_EXCEPTION), ({failed}, {held}))

    def test_asyncio(self):
        async def main(executor):
            loop = asyncio.get_running_loop()
            return await asyncio.gather(*(loop.run_in_executor(executor, abs, -n) for n in range(100)))
        self.assertEqual(asyncio.run(asyncio.wait_for(main(self.executor(2)), DEADLINE)), list(range(100)))

    def test_a_callback_may_submit_and_may_fail(self):
        executor, gate, futures = self.executor(), self.gate(), queue.Queue()
        future = executor.submit(gate)
        future.add_done_callback(lambda _: 1 / 0)
        future.add_done_callback(lambda _: futures.put(executor.submit(abs, -3)))
        with self.assertLogs("concurrent.futures"):
            gate.open()
            self.assertEqual(futures.get(timeout=DEADLINE).result(DEADLINE), 3)

    def test_result_does_not_run_callbacks(self):
        gate, threads = self.gate(), queue.Queue()
        future = self.executor().submit(gate)
        future.add_done_callback(lambda _: threads.put(threading.current_thread()))
        gate.open()
        future.result(DEADLINE)
        self.assertIsNot(threads.get(timeout=DEADLINE), threading.current_thread())

    def test_many_threads_submit_and_wait_for_the_same_futures(self):
        executor = self.executor(2)
        shared = [executor.submit(time.sleep, 0.001) for _ in range(50)]

        def use(n):
            own = [executor.submit(identity, [n, i]) for i in range(300)]
            return [future.result(DEADLINE) for future in shared + own]

        with cf.ThreadPoolExecutor(6) as threads:
            for n, results in enumerate(threads.map(use, range(6))):
                self.assertEqual(results, [None] * 50 + [[n, i] for i in range(300)])

    def test_a_future_that_nobody_holds_is_freed(self):
        reference = weakref.ref(self.executor().submit(abs, 1))
        until(lambda: reference() is None)

    def test_futures_outlive_their_executor(self):
        gate, executor = self.gate(), tpool.ProcessPoolExecutor(1, self.context)
        futures = [executor.submit(gate), executor.submit(abs, -1)]
        del executor
        gc.collect()
        gate.open()
        self.assertEqual([future.result(DEADLINE) for future in futures], [None, 1])
        until(lambda: not any(thread.name == "tpool" for thread in threading.enumerate()))

    def test_shutdown_can_cancel(self):
        executor, gate = self.executor(), self.gate()
        first, second = executor.submit(gate), executor.submit(abs, 1)
        gate.worker()
        executor.shutdown(wait=False, cancel_futures=True)
        self.assertRaisesRegex(RuntimeError, "after shutdown", executor.submit, abs, 1)
        gate.open()
        executor.shutdown()
        self.assertEqual((first.result(0), second.cancelled()), (None, True))

    def test_bad_arguments(self):
        for error, options in [
            (ValueError, dict(max_workers=0)), (TypeError, dict(max_workers="2")),
            (TypeError, dict(max_tasks_per_child=1.5)), (ValueError, dict(max_tasks_per_child=0)),
            (ValueError, dict(max_tasks_per_child=1, mp_context=self.context)), (ValueError, dict(grace=-1)),
            (ValueError, dict(task_timeout=float("nan"))), (ValueError, dict(memory_limit=0)),
            (TypeError, dict(initializer=1)),
        ]:
            with self.subTest(options):
                self.assertRaises(error, tpool.ProcessPoolExecutor, **options)
