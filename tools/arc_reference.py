"""Prints what libCacheSim's ARC hits, which Radish's tests expect of its own. Needs `pip install libcachesim`.

    python tools/arc_reference.py                 # the prompts of one block in radix/policy_arc_test.go
    python tools/arc_reference.py TRACE BLOCKS    # a gzipped Mooncake trace, in a cache of so many blocks

On a trace it also runs an ARC of its own twice: as libCacheSim's, and with a prompt's blocks safe from that prompt.
"""

import gzip
import json
import sys
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from itertools import takewhile

import libcachesim

BLOCK_TOKENS = 512


def replay(prompts: Iterable[list[int]], capacity: int) -> tuple[int, int]:
    """Returns the blocks that hit, and the prompts that evicted some of their own blocks.

    A prompt hits its cached prefix. Its blocks are then used last first, so that a tail is older than its head.
    """
    cache = libcachesim.ARC(capacity, hashpower=16)
    request = libcachesim.Request()
    request.obj_size = 1

    def cached_prefix(blocks: list[int]) -> int:
        for count, block in enumerate(blocks):
            request.obj_id = block + 1
            if not cache.find(request, False):
                return count
        return len(blocks)

    hits = incomplete = 0
    for blocks in prompts:
        hits += cached_prefix(blocks)
        for block in reversed(blocks):
            request.obj_id = block + 1
            cache.get(request)
        incomplete += cached_prefix(blocks) < len(blocks)
    return hits, incomplete


class ARC:
    """The published algorithm, except that it evicts no block of `held`, which libCacheSim cannot be told."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.target = 0.0
        self.held: set[int] = set()
        # The paper's lists, each with the oldest first: recent and frequent blocks, and the ghosts of each.
        self.t1, self.t2, self.b1, self.b2 = (OrderedDict[int, None]() for _ in range(4))

    def __contains__(self, block: int) -> bool:
        return block in self.t1 or block in self.t2

    def make_room(self, frequent_returned: bool) -> None:
        if len(self.t1) + len(self.t2) < self.capacity:
            return
        overfull = len(self.t1) > self.target or (frequent_returned and len(self.t1) == self.target)
        sides = [(self.t1, self.b1), (self.t2, self.b2)]
        for blocks, ghosts in sides if overfull else reversed(sides):
            for block in blocks:
                if block not in self.held:
                    ghosts[block] = blocks.pop(block)
                    return
        sys.exit("a prompt is longer than the cache")

    def use(self, block: int) -> None:
        t1, t2, b1, b2 = self.t1, self.t2, self.b1, self.b2
        if block in self:
            del (t1 if block in t1 else t2)[block]
        elif block in b1:
            self.target = min(self.target + max(len(b2) / len(b1), 1), self.capacity)
            del b1[block]
            self.make_room(False)
        elif block in b2:
            self.target = max(self.target - max(len(b1) / len(b2), 1), 0)
            del b2[block]
            self.make_room(True)
        else:
            self.make_room(False)
            t1[block] = None
            if len(t1) + len(b1) > self.capacity:
                b1.popitem(last=False)
            elif len(t1) + len(b1) + len(t2) + len(b2) > 2 * self.capacity:
                b2.popitem(last=False)
            return
        t2[block] = None


def replay_own(prompts: list[list[int]], capacity: int, hold: bool) -> int:
    """Returns the blocks that hit, under the rules of replay."""
    cache = ARC(capacity)
    hits = 0
    for blocks in prompts:
        hits += sum(1 for _ in takewhile(cache.__contains__, blocks))
        if hold:
            cache.held = set(blocks)
        for block in reversed(blocks):
            cache.use(block)
    return hits


def single_blocks() -> Iterator[list[int]]:
    """Phases of 1,000 requests favour frequency and recency in turn."""
    state = 1
    for i in range(20_000):
        state = state * 48271 % 2147483647
        draw = state % 400
        yield [draw * draw * draw // 160_000 if i // 1000 % 2 == 0 else 1000 + i // 4 + draw % 40]


def main() -> None:
    if len(sys.argv) == 1:
        print({capacity: replay(single_blocks(), capacity)[0] for capacity in (2, 10, 30, 100, 300)})
        return
    with gzip.open(sys.argv[1]) as lines:
        requests = [json.loads(line) for line in lines]
    prompts = [r["hash_ids"][: r["input_length"] // BLOCK_TOKENS] for r in requests]
    capacity = int(sys.argv[2])
    block_share = BLOCK_TOKENS / sum(r["input_length"] for r in requests)
    hits, incomplete = replay(prompts, capacity)
    print(f"libCacheSim: {hits * block_share:.2%}. {incomplete} of {len(requests)} prompts evicted blocks of their own.")
    print(f"This file's ARC: {replay_own(prompts, capacity, hold=False) * block_share:.2%}.")
    print(f"With each prompt's blocks held: {replay_own(prompts, capacity, hold=True) * block_share:.2%}.")


if __name__ == "__main__":
    main()
