"""Passing descriptors to a pool that is started afresh, and so inherits none."""

import contextlib
import os
import socket
import struct
import threading
from collections.abc import Iterator

# In the pool's processes, what was handed over.
_received: list[int] = []


class Descriptors:
    """Stands in for multiprocessing's Popen while a Process is pickled, and lists what that needs."""

    def __init__(self, *fds: int) -> None:
        self.fds = list(fds)

    def duplicate_for_child(self, fd: int) -> int:
        self.fds.append(fd)
        return len(self.fds) - 1

    class DupFd:
        def __init__(self, position: int) -> None:
            self.position = position

        def detach(self) -> int:
            return _received[self.position]


def _send(listener: socket.socket, fds: list[int]) -> None:
    # The error is that of the listener's shutdown, or one that makes the pool's start fail.
    with contextlib.suppress(OSError):
        while True:
            with listener.accept()[0] as peer:
                # Anyone can connect to an abstract address.
                _, user, _ = struct.unpack("iII", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
                if user == os.geteuid():
                    for fd in fds:
                        socket.send_fds(peer, [b"."], [fd])
                    # Closing it would not do, since another thread's fork may have a copy.
                    peer.shutdown(socket.SHUT_WR)
                    return


@contextlib.contextmanager
def offer(fds: list[int]) -> Iterator[str]:
    """Give an address at which one process can receive the descriptors."""
    address = f"tpool-{os.urandom(16).hex()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.settimeout(None)
        listener.bind("\0" + address)
        listener.listen()
        sender = threading.Thread(target=_send, args=(listener, fds), name="tpool-handover")
        sender.start()
        try:
            yield address
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            sender.join()


def receive(address: str) -> list[int]:
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as parent:
        parent.connect("\0" + address)
        while fds := socket.recv_fds(parent, 1, 1)[1]:
            os.set_inheritable(fds[0], False)
            _received.append(fds[0])
    return _received
