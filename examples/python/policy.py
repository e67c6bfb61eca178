"""LRU as a child process of radish replay. Change rank() to make a policy of your own.

radish replay --serial --policy lru --policy-command 'mine=python3 policy.py'
"""

import heapq
import json
import sys
from typing import Any


def rank(node: dict[str, Any]) -> float:
    """The leaf of the lowest rank is evicted first."""
    return float(node["use_order"])


def answer(**fields: int) -> None:
    print(json.dumps(fields), flush=True)


def main() -> None:
    leaves: dict[int, float] = {}  # The rank of each evictable node, by its id.
    heap: list[tuple[float, int]] = []  # It also holds entries that are out of date.
    for line in sys.stdin:
        message = json.loads(line)
        event, node = message["event"], message.get("node")
        if event == "start":
            answer(version=1)
        elif event == "evictable":
            leaves[node["id"]] = rank(node)
            heapq.heappush(heap, (leaves[node["id"]], node["id"]))
        elif event == "locked" or (event == "evict" and message["whole"]):
            del leaves[node["id"]]
        elif event == "victim":
            while leaves.get(heap[0][1]) != heap[0][0]:
                heapq.heappop(heap)
            answer(node=heap[0][1])
        elif event == "clear":
            leaves.clear()
            heap.clear()


if __name__ == "__main__":
    main()
