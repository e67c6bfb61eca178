"""Ranks as threads, for the tests of libnccl. Run as a program, it is one rank of two."""

import ctypes
import os
import signal
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from gpu import NON_BLOCKING, Buffer, CudaError, Library, cu, upload

nccl = Library("libnccl.so.2")

INT32, FLOAT32, BFLOAT16, SUM = 2, 7, 9, 0
INVALID_ARGUMENT, INVALID_USAGE, REMOTE_ERROR, IN_PROGRESS = 4, 5, 6, 7
NOT_READY = 600


class UniqueId(ctypes.Structure):
    _fields_ = (("words", ctypes.c_uint64 * 16),)


def new_id() -> UniqueId:
    result = UniqueId()
    nccl("ncclGetUniqueId", ctypes.byref(result))
    return result


def status_of(library: Library, name: str, *arguments: Any) -> int:
    try:
        library(name, *arguments)
    except CudaError as error:
        return error.status
    return 0


def await_true(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.001)


class Rank:
    """A device's context, current on this thread, with a stream."""

    def __init__(self, device: int) -> None:
        self.index = device
        cu("cuInit", 0)
        cu("cuCtxSetCurrent", cu.new("cuDevicePrimaryCtxRetain", device))
        self.stream = cu.new("cuStreamCreate", NON_BLOCKING)
        self.comm = 0

    def join(self, group: UniqueId, rank: int, ranks: int) -> None:
        self.comm = nccl.new("ncclCommInitRank", ranks, group, rank)

    def join_without_blocking(self, group: UniqueId, rank: int, ranks: int) -> int:
        config = np.zeros(20, np.uint32)
        config[:4] = config.nbytes, 0, 0xCAFEBEEF, 22809
        handle = ctypes.c_uint64()
        arguments = (ctypes.byref(handle), ranks, group, rank, config)
        status = status_of(nccl, "ncclCommInitRankConfig", *arguments)
        self.comm = handle.value
        return status

    def state(self) -> int:
        state = ctypes.c_int()
        nccl("ncclCommGetAsyncError", self.comm, ctypes.byref(state))
        return state.value

    def call(self, name: str, *arguments: Any) -> None:
        nccl(name, *arguments, self.comm, self.stream)

    def add_up(self, buffer: Buffer, count: int, kind: int = INT32) -> None:
        self.call("ncclAllReduce", buffer.address, buffer.address, count, kind, SUM)

    def capture(self, queue: Callable[[], None]) -> int:
        graph = ctypes.c_uint64()
        cu("cuStreamBeginCapture_v2", self.stream, 1)
        queue()
        cu("cuStreamEndCapture", self.stream, ctypes.byref(graph))
        executable = cu.new("cuGraphInstantiateWithFlags", graph.value, 0)
        cu("cuGraphDestroy", graph.value)
        return executable

    def is_stuck(self) -> bool:
        return all(status_of(cu, "cuStreamQuery", self.stream) == NOT_READY for _ in range(4))

    def close(self) -> None:
        cu("cuDevicePrimaryCtxRelease_v2", self.index)
        if self.comm:
            nccl("ncclCommAbort", self.comm)


def on_ranks(count: int, work: Callable[[Rank], Any]) -> list[Any]:
    """Returns what the work returns on each rank of a new communicator, or the status of its error."""
    group = new_id()

    def run(index: int) -> Any:
        rank = Rank(index)
        try:
            rank.join(group, index, count)
            return work(rank)
        except CudaError as error:
            return error.status
        finally:
            rank.close()

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(run, range(count)))


if __name__ == "__main__":
    # Rank 1 queues one sum and never waits for it. It dies when its input closes.
    peer = Rank(0)
    peer.join(UniqueId.from_buffer_copy(bytes.fromhex(sys.argv[1])), 1, 2)
    peer.add_up(upload(np.full(1 << 18, 5, np.int32)), 1 << 18)
    sys.stdin.read()
    os.kill(os.getpid(), signal.SIGKILL)
