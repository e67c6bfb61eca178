"""Prints what libCacheSim's ARC hits, which Radish's tests expect of its own. Needs `pip install libcachesim`.

    python tools/arc_reference.py                 # the prompts of one block in radix/policy_arc_test.go
    python tools/arc_reference.py TRACE BLOCKS    # a gzipped Mooncake trace, in a cache of so many blocks
"""

import gzip
import json
import sys
from collections.abc import Iterable, Iterator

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
    prompts = (r["hash_ids"][: r["input_length"] // BLOCK_TOKENS] for r in requests)
    hits, incomplete = replay(prompts, int(sys.argv[2]))
    rate = hits * BLOCK_TOKENS / sum(r["input_length"] for r in requests)
    print(f"{rate:.2%} of the tokens hit. {incomplete} of {len(requests)} prompts evicted some of their own blocks.")


if __name__ == "__main__":
    main()
