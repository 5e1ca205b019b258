"""More tasks and more bytes than the pool holds."""

from support import DEADLINE, Case


def ends_of(data):
    return len(data), data[:1], data[-1:]


def make(length):
    return b"<".ljust(length - 1) + b">"


class Large(Case):
    def test_a_million_submits_with_nothing_collected(self):
        executor, gate = self.executor(), self.gate()
        executor.submit(gate)
        futures = [executor.submit(abs, -n) for n in range(1_000_000)]
        gate.open()
        executor.shutdown()
        self.assertEqual([future.result(0) for future in futures], list(range(1_000_000)))

    def test_payloads_over_a_gibibyte(self):
        executor, length = self.executor(), 2**30 + 12345
        data = executor.submit(make, length).result(DEADLINE)
        self.assertEqual(ends_of(data), (length, b"<", b">"))
        self.assertEqual(executor.submit(ends_of, data).result(DEADLINE), (length, b"<", b">"))
