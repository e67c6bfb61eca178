"""Several devices, and NCCL between them."""

import functools
import os
import subprocess
import sys
import threading
import unittest
from pathlib import Path
from typing import Any

import numpy as np
from gpu import Array, Buffer, GpuTest, Module, compile_source, cu, from_bf16, to_bf16, upload
from ranks import (
    BFLOAT16,
    FLOAT32,
    IN_PROGRESS,
    INT32,
    INVALID_ARGUMENT,
    INVALID_USAGE,
    REMOTE_ERROR,
    SUM,
    Rank,
    await_true,
    nccl,
    new_id,
    on_ranks,
    status_of,
)

INVALID_VALUE, INVALID_HANDLE, ILLEGAL_ADDRESS, LAUNCH_FAILED = 1, 400, 700, 719
HERE = Path(__file__).parent
STORE = 'extern "C" __global__ void f(int* p) { *p = 1; }'
HAS_DEVICES = os.environ.get("GPUSIM_DEVICES") == "4"


def ints(*values: int) -> Buffer:
    return upload(np.array(values, np.int32))


@unittest.skipIf(HAS_DEVICES, "this is that process")
class InAProcessWithFourDevices(unittest.TestCase):
    def test_all(self) -> None:
        command = [sys.executable, "-m", "unittest", "test_ranks"]
        environment = os.environ | {"GPUSIM_DEVICES": "4"}
        subprocess.run(command, env=environment, cwd=HERE, check=True, timeout=120)


@unittest.skipUnless(HAS_DEVICES, "it runs in a process with four devices")
class RanksTest(GpuTest):
    def setUp(self) -> None:
        self.random = np.random.default_rng(0)

    def open(self, device: int) -> Rank:
        rank = Rank(device)
        self.addCleanup(rank.close)
        return rank


class Devices(RanksTest):
    def test_each_has_its_own_memory(self) -> None:
        self.assertEqual((self.open(0).index, cu.new("cuDeviceGetCount")), (0, 4))
        before = cu.new("cuMemGetInfo_v2", 0)
        Buffer(1 << 20)
        self.open(1)
        self.assertEqual(cu.new("cuMemGetInfo_v2", 0), before)

    def test_what_belongs_to_one_fails_on_another(self) -> None:
        first, buffer = self.open(0), Buffer(1024)
        self.open(1)
        with self.fails(INVALID_VALUE, "belongs to device 0 and not to device 1"):
            buffer.peek()
        with self.fails(INVALID_HANDLE, "stream"):
            cu("cuStreamSynchronize", first.stream)
        with self.fails(ILLEGAL_ADDRESS, "belongs to device 0"):
            Module(compile_source(STORE, "store.cu", "-arch=sm_89")[0]).launch("f", 1, 1, buffer)
            cu("cuCtxSynchronize")
        self.open(0)
        cu("cuCtxSynchronize")  # The fault is the other's.


class Collectives(RanksTest):
    def test_each_moves_what_the_header_says(self) -> None:
        def work(rank: Rank) -> list[Any]:
            r = rank.index
            own, sums = ints(r, 10 * r), ints(r, 1)
            gathered, copy, ring = (Buffer(n, np.int32) for n in (8, 2, 2))
            rank.add_up(sums, 2)
            rank.call("ncclAllGather", own.address, gathered.address, 2, INT32)
            rank.call("ncclBroadcast", own.address, copy.address, 2, INT32, 2)
            nccl("ncclGroupStart")
            rank.call("ncclSend", own.address, 2, INT32, (r + 1) % 4)
            rank.call("ncclRecv", ring.address, 2, INT32, (r - 1) % 4)
            nccl("ncclGroupEnd")
            return [buffer.read().tolist() for buffer in (sums, gathered, copy, ring)]

        for r, got in enumerate(on_ranks(4, work)):
            before = (r - 1) % 4
            want = [[6, 4], [0, 0, 1, 10, 2, 20, 3, 30], [2, 20], [before, 10 * before]]
            self.assertEqual(got, want)

    def sums_twice(self, parts: Array) -> list[Any]:
        def work(rank: Rank) -> list[Array]:
            buffers = [upload(parts[rank.index]) for _ in range(2)]
            for buffer in buffers:
                rank.add_up(buffer, parts.shape[1], BFLOAT16)
            return [buffer.read() for buffer in buffers]

        return on_ranks(len(parts), work)

    def test_a_sum_of_two_is_exact(self) -> None:
        parts = self.normal_bf16(2, 512)
        for results in self.sums_twice(parts):
            np.testing.assert_array_equal(results, [to_bf16(from_bf16(parts).sum(0))] * 2)

    def test_a_sum_of_more_is_the_same_on_all_ranks_but_not_the_next_time(self) -> None:
        parts = self.normal_bf16(4, 512)
        results = self.sums_twice(parts)
        np.testing.assert_array_equal(results, [results[0]] * 4)
        self.assertFalse(np.array_equal(*results[0]))
        np.testing.assert_allclose(from_bf16(results[0][0]), from_bf16(parts).sum(0), atol=0.06)

    def test_destroying_a_communicator_first_runs_what_is_queued(self) -> None:
        def work(rank: Rank) -> int:
            buffer = ints(3)
            rank.add_up(buffer, 1)
            nccl("ncclCommDestroy", rank.comm)
            rank.comm = 0
            return int(buffer.peek()[0])

        self.assertEqual(on_ranks(2, work), [6, 6])

    def test_a_graph_replays_them(self) -> None:
        def work(rank: Rank) -> int:
            buffer = ints(1)
            graph = rank.capture(lambda: rank.add_up(buffer, 1))
            for _ in range(3):
                cu("cuGraphLaunch", graph, rank.stream)
            return int(buffer.read()[0])

        self.assertEqual(on_ranks(2, work), [8, 8])


class Mistakes(RanksTest):
    def test_ranks_that_disagree_fault(self) -> None:
        def work(mistake: str, rank: Rank) -> None:
            buffer, odd = ints(*range(8)), rank.index == 1
            graphs = [rank.capture(lambda: rank.add_up(buffer, 4)) for _ in range(2)]
            if odd and mistake == "all_gather":
                rank.call("ncclAllGather", buffer.address + 16, buffer.address, 4, INT32)
            elif mistake == "capture 2" or (odd and mistake == "capture 1"):
                cu("cuGraphLaunch", graphs[odd and mistake == "capture 2"], rank.stream)
            else:
                count = 3 if odd and mistake == "3 s32" else 4
                rank.add_up(buffer, count, FLOAT32 if odd and mistake == "f32" else INT32)
            buffer.read()

        for mistake in ["3 s32", "f32", "all_gather", "capture 1", "capture 2"]:
            with self.subTest(mistake), self.prints(mistake, "all_reduce 4 s32"):
                self.assertEqual(on_ranks(2, functools.partial(work, mistake)), [LAUNCH_FAILED] * 2)

    def test_two_sends_outside_a_group_fault(self) -> None:
        def work(rank: Rank) -> None:
            buffer = ints(1, 2)
            rank.call("ncclSend", buffer.address, 1, INT32, 1 - rank.index)
            rank.call("ncclRecv", buffer.address + 4, 1, INT32, 1 - rank.index)
            buffer.read()

        with self.prints("send 1 s32"):
            self.assertEqual(on_ranks(2, work), [LAUNCH_FAILED] * 2)

    def test_bad_buffers_are_refused(self) -> None:
        self.open(1)
        foreign = Buffer(4).address
        rank, own = self.open(0), Buffer(4).address
        rank.join(new_id(), 0, 1)
        for source, count, complaint in [
            (foreign, 4, "belongs to device 1"),
            (own, 5, "20 bytes"),
            (own + 4, 2, "overlap"),
        ]:
            with self.fails(INVALID_ARGUMENT, complaint):
                rank.call("ncclAllReduce", source, own, count, INT32, SUM)

    def test_a_damaged_id_is_refused(self) -> None:
        group = new_id()
        group.words[15] ^= 1
        with self.fails(INVALID_ARGUMENT, "ncclGetUniqueId"):
            self.open(0).join(group, 0, 1)

    def test_two_ranks_cannot_share_a_device(self) -> None:
        group, ranks = new_id(), [self.open(0), self.open(0)]
        with self.prints("both on device 0"):
            for index, rank in enumerate(ranks):
                rank.join_without_blocking(group, index, 2)
            await_true(lambda: all(rank.state() == INVALID_USAGE for rank in ranks))


class Failures(RanksTest):
    def pair(self) -> Rank:
        """Returns rank 0 of two, which does not block. Rank 1 does nothing."""
        group = new_id()
        self.open(1).join_without_blocking(group, 1, 2)
        rank = self.open(0)
        self.assertEqual(rank.join_without_blocking(group, 0, 2), IN_PROGRESS)
        await_true(lambda: rank.state() == 0)
        return rank

    def start_sum(self, rank: Rank, buffer: Buffer) -> int:
        arguments = (buffer.address, buffer.address, 1, FLOAT32, SUM, rank.comm, rank.stream)
        return status_of(nccl, "ncclAllReduce", *arguments)

    def test_a_call_that_does_not_block_must_be_polled(self) -> None:
        rank, buffer = self.pair(), Buffer(1)
        self.assertEqual(self.start_sum(rank, buffer), IN_PROGRESS)
        self.assertFalse(rank.is_stuck(), "it is not in the stream yet")
        with self.prints("still in progress"):
            self.assertEqual(self.start_sum(rank, buffer), INVALID_ARGUMENT)
        self.assertEqual([rank.state(), rank.state()], [IN_PROGRESS, 0])
        self.assertTrue(rank.is_stuck())

    def test_an_abort_ends_a_wait_without_an_error_and_spoils_the_result(self) -> None:
        rank, buffer = self.pair(), upload(np.ones(1, np.float32))
        self.start_sum(rank, buffer)
        await_true(lambda: rank.state() == 0)
        comm, rank.comm = rank.comm, 0
        threading.Timer(0.05, nccl, ("ncclCommAbort", comm)).start()
        self.assertTrue(np.isnan(buffer.read()[0]))

    def test_an_abort_does_not_return_while_a_graph_holds_a_collective(self) -> None:
        rank, buffer = self.open(0), ints(1)
        rank.join(new_id(), 0, 1)
        graph = rank.capture(lambda: rank.add_up(buffer, 1))
        aborting = threading.Thread(target=nccl, args=("ncclCommAbort", rank.comm))
        rank.comm = 0
        aborting.start()
        aborting.join(0.1)
        self.assertTrue(aborting.is_alive())
        cu("cuGraphExecDestroy", graph)
        aborting.join()

    def test_another_process_takes_part_and_its_death_is_reported(self) -> None:
        group, rank = new_id(), self.open(0)
        command = [sys.executable, "ranks.py", bytes(group).hex()]
        with subprocess.Popen(command, cwd=HERE, stdin=subprocess.PIPE):
            rank.join(group, 0, 2)
            buffer = upload(np.arange(1 << 18, dtype=np.int32))
            rank.add_up(buffer, 1 << 18)
            np.testing.assert_array_equal(buffer.read(), np.arange(1 << 18) + 5)
            rank.add_up(buffer, 1)
            self.assertEqual((rank.is_stuck(), rank.state()), (True, 0))
        await_true(lambda: rank.is_stuck() and rank.state() == REMOTE_ERROR)
