"""dask and asyncio on the executor, and NumPy's arrays through it."""

import asyncio
import multiprocessing
import operator
import os
import time
import unittest

import dask
import dask.array
import dask.bag
import numpy

from tpool import ProcessPoolExecutor, WorkerCrashed


def echo(value):
    return value


def double_in_place(array):
    array *= 2
    return array


class WithExecutor(unittest.TestCase):
    def setUp(self):
        self.executor = self.enterContext(ProcessPoolExecutor(2))


class Dask(WithExecutor):
    def test_arrays(self):
        values = numpy.arange(160_000).reshape(400, 400)
        blocks = dask.array.from_array(values, chunks=100)
        product = (blocks @ blocks.T).sum(axis=0).compute(scheduler=self.executor)
        numpy.testing.assert_array_equal(product, (values @ values.T).sum(axis=0))

    def test_a_bag_of_lambdas_on_the_scheduler_for_processes(self):
        bag = dask.bag.from_sequence(range(1000), npartitions=20).map(lambda n: (n * n, os.getpid()))
        with dask.config.set(scheduler="processes", pool=self.executor):
            squares, pids = zip(*bag.compute())
        self.assertEqual(squares, tuple(n * n for n in range(1000)))
        self.assertLessEqual(len(set(pids)), 2)
        self.assertNotIn(os.getpid(), pids)

    def test_an_error_or_a_crash_fails_one_graph(self):
        with dask.config.set(scheduler=self.executor):
            self.assertRaises(ZeroDivisionError, dask.delayed(operator.truediv)(1, 0).compute)
            self.assertRaises(WorkerCrashed, dask.delayed(os._exit)(1).compute)
            self.assertEqual(dask.delayed(sum)([dask.delayed(abs)(-n) for n in range(50)]).compute(), 1225)


class Asyncio(WithExecutor):
    def call(self, *call):
        return asyncio.get_running_loop().run_in_executor(self.executor, *call)

    def test_many_calls_around_a_crash(self):
        async def gather():
            calls = [self.call(os._exit, 7) if n == 1000 else self.call(echo, n) for n in range(2000)]
            return await asyncio.gather(*calls, return_exceptions=True)

        results = asyncio.run(gather())
        self.assertEqual(results.pop(1000).exitcode, 7)
        self.assertEqual(results, [n for n in range(2000) if n != 1000])

    def test_a_timeout_cancels_a_call_that_has_not_started(self):
        async def give_up(future):
            await asyncio.wait_for(asyncio.wrap_future(future), 0.01)

        blockers = [self.executor.submit(time.sleep, 60) for _ in range(8)]
        queued = self.executor.submit(echo, 1)
        self.assertRaises(TimeoutError, asyncio.run, give_up(queued))
        self.assertTrue(queued.cancelled())
        for blocker in reversed(blockers):
            blocker.interrupt()


class Arrays(WithExecutor):
    def test_every_layout_comes_back_equal(self):
        grid = numpy.arange(1 << 18, dtype=float).reshape(512, 512)
        arrays = {
            "rows": grid,
            "columns": numpy.asfortranarray(grid),
            "strided": grid[::3, ::-2],
            "empty": grid[:0],
            "scalar": numpy.array(1.5),
            "odd size": numpy.arange(100_003).astype("u1"),
            "read-only": numpy.frombuffer(bytes(range(256)) * 1000, dtype="u1"),
            "records": numpy.ones(20_000, dtype=[("a", "i1"), ("b", "f8")]),
            "objects": numpy.array([{"a": 1}, None, "text"], dtype=object),
            "dates": numpy.arange(20_000).astype("datetime64[s]"),
        }
        together = self.executor.submit(echo, arrays).result()
        for name, array in arrays.items():
            for back in together[name], self.executor.submit(echo, array).result():
                with self.subTest(name):
                    numpy.testing.assert_array_equal(back, array, strict=True)
                    self.assertTrue(back.flags.aligned)

    def test_each_side_has_a_copy_of_its_own_that_it_may_write(self):
        for method in multiprocessing.get_all_start_methods():
            with self.subTest(method), ProcessPoolExecutor(1, multiprocessing.get_context(method)) as executor:
                ones = numpy.ones(1 << 20)
                results = [executor.submit(operator.imul, ones, n).result() for n in range(2, 6)]
                executor.shutdown()
                self.assertEqual([set(double_in_place(each)[::999]) for each in results], [{4}, {6}, {8}, {10}])
                self.assertTrue((ones == 1).all())


if __name__ == "__main__":
    unittest.main()
