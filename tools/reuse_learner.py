"""Measures what features are worth to an eviction policy, with an offline learner.

It is a policy for a serial replay of the same gzipped Mooncake trace. Needs `pip install scikit-learn`.

    radish replay --serial --halves --trace TRACE --capacity-tokens 2Mi --policy hazard --policy-timeout 5m \\
        --policy-command 'learner=python3 tools/reuse_learner.py TRACE' \\
        --policy-grid 'learner={"features": ["", "reply", "pauses", "prompt", "reply pauses prompt"], "trainings": [1, 10]}'

Gradient-boosted trees learn the rate at which waiting blocks return at each age. The policy evicts the leaf of the
lowest Gittins index, as hazard does. The first training is on the first half of the trace. Any further ones are spread
evenly over the second half, and each is on all that came before it. Every feature is known when its wait begins, so
the second half's hit rate owes nothing to the future. The first half's does: it is scored on its own training data.
"""

import gzip
import json
import math
import sys
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingRegressor

BLOCK_TOKENS = 512
# The edges of the bins of age, in seconds: two bins for each doubling, up to an hour or so.
EDGES = [0.0] + [2 ** (step / 2) for step in range(2, 25)]
BINS = len(EDGES) - 1

# Features by group. The group "" is always used: it describes the tree, and how often a prefix was asked for.
Features = dict[str, list[float]]


@dataclass
class Block:
    uses: int = 0
    forks: int = 0
    last_use: float = math.nan
    pauses: list[float] = field(default_factory=list)


@dataclass(eq=False)
class Wait:
    """A stretch of blocks, from a request's use of them until the next."""

    blocks: list[int]
    # The number of blocks before the stretch, and the stretch's share of its request.
    start: int
    weight: float
    began: float
    features: Features
    # When a request next took some of the blocks, and what part of them.
    ended: float = math.inf
    returned: float = 0


def describe(request: dict[str, Any], path: list[Block], start: int, end: int, known: int) -> Features:
    """Describes the blocks path[start:end] of a request, of which the first `known` had been seen before."""
    first, deepest = path[start], path[max(known - 1, 0)]
    # A stretch that is new takes its past from the point where it left the tree.
    pauses = (first if start < known else deepest).pauses or [math.nan]
    return {
        "": [first.uses, path[end - 1].forks, end == len(path), start >= known, deepest.uses, deepest.forks, 0],
        "reply": [request["output_length"]],
        "pauses": [pauses[-1], pauses[-2:][0], min(pauses[-8:]), max(pauses[-8:]), sum(pauses[-8:]) / len(pauses[-8:])],
        "prompt": [len(path), len(path) - known, end - start],
    }


def find_waits(requests: list[dict[str, Any]]) -> list[list[Wait]]:
    """Returns the waits that each request begins: those of its own blocks, and of any that it leaves behind."""
    blocks: dict[int, Block] = defaultdict(Block)
    current: dict[int, Wait] = {}
    all_begun = []
    for request in requests:
        now, ids = request["now"], request["ids"]
        known = sum(block_id in current for block_id in ids)
        begun = []
        for wait, taken in groupby(ids[:known], key=current.__getitem__):
            count = len(list(taken))
            wait.ended, wait.returned = now, count / len(wait.blocks)
            if count < len(wait.blocks):
                features = wait.features | {"": wait.features[""][:-1] + [wait.returned]}
                begun.append(Wait(wait.blocks[count:], wait.start + count, wait.weight * (1 - wait.returned), now, features))

        path = [blocks[block_id] for block_id in ids]
        for i, block in enumerate(path):
            if i < known:
                block.pauses.append(now - block.last_use)
            elif i > 0:
                path[i - 1].forks += 1
            block.uses += 1
            block.last_use = now
        ends = [i + 1 for i, block in enumerate(path) if block.forks > 1 or i + 1 == len(path)]
        for start, end in zip([0] + ends, ends, strict=False):
            begun.append(Wait(ids[start:end], start, (end - start) / len(ids), now, describe(request, path, start, end, known)))
        for wait in begun:
            current.update(dict.fromkeys(wait.blocks, wait))
        all_begun.append(begun)
    return all_begun


def rows_of(waits: list[Wait], groups: list[str]) -> NDArray[np.float64]:
    """Returns a row for each wait and bin: the wait's features, and the bin's number."""
    features = np.array([[value for group in groups for value in wait.features[group]] for wait in waits], dtype=float)
    return np.column_stack([np.repeat(features, BINS, axis=0), np.tile(np.arange(BINS), len(waits))])


def train(waits: list[Wait], groups: list[str], horizon: float, seed: int) -> HistGradientBoostingRegressor:
    """Learns the returns to expect of a wait in a bin, only from what happened before the horizon."""
    began, ended, weight, returned = np.array([[w.began, w.ended, w.weight, w.returned] for w in waits]).T[:, :, None]
    low, high = np.array(EDGES[:-1]), np.array(EDGES[1:])
    lasted = np.minimum(ended, horizon) - began
    returns = returned * ((ended < horizon) & (low <= lasted) & (lasted < high))
    # A return at the very start of a bin still needs some time to have happened in.
    exposure = np.maximum(np.clip((lasted - low) / (high - low), 0, 1), 0.05 * (returns > 0))
    seen = exposure.ravel() > 0
    model = HistGradientBoostingRegressor(
        loss="poisson", learning_rate=0.08, max_iter=120, max_leaf_nodes=12, min_samples_leaf=200,
        l2_regularization=10, max_features=0.6, early_stopping=False, random_state=seed,
    )  # fmt: skip
    return model.fit(rows_of(waits, groups)[seen], returns.ravel()[seen] / exposure.ravel()[seen], (weight * exposure).ravel()[seen])


def gittins(expected: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each wait and bin: the best ratio, over all times to give up, of the chance of a return to the time held."""
    chance = 1 - np.exp(-expected)
    seconds_held = chance / expected * np.diff(EDGES)
    index = np.zeros((len(expected), BINS + 1))
    for first in range(BINS):
        waiting = np.exp(expected[:, first:] - np.cumsum(expected[:, first:], axis=1))
        ratios = np.cumsum(waiting * chance[:, first:], axis=1) / np.cumsum(waiting * seconds_held[:, first:], axis=1)
        index[:, first] = ratios.max(axis=1)
    return index


class Policy:
    def __init__(self, path: str, config: dict[str, Any]) -> None:
        with gzip.open(path) as lines:
            self.requests = [json.loads(line) for line in lines]
        for request in self.requests:
            request["now"] = (request["timestamp"] - self.requests[0]["timestamp"]) / 1000
            request["ids"] = request["hash_ids"][: request["input_length"] // BLOCK_TOKENS]
        self.begun = find_waits(self.requests)
        self.groups = ["", *config["features"].split()]
        self.seed = config.get("seed", 0)
        count = len(self.requests)
        trainings = config.get("trainings", 1)
        # How many requests each training sees, and last the length of the trace.
        self.stops = [count * (trainings + i) // (2 * trainings) for i in range(trainings + 1)]
        self.index: dict[Wait, list[float]] = {}
        self.learn(0, [])

        self.current: dict[int, Wait] = {}
        # The blocks of the request that ended at each use_order.
        self.paths: dict[int, list[int]] = {}
        self.leaves: dict[int, dict[str, Any]] = {}

    def learn(self, served: int, cached: list[Wait]) -> None:
        """Trains on the requests before the next stop, and values every wait that matters until the next training."""
        stop = self.stops.pop(0)
        past = [wait for begun in self.begun[:stop] for wait in begun]
        model = train(past, self.groups, self.requests[stop]["now"], self.seed)
        waits = cached + [wait for begun in self.begun[served : self.stops[0]] for wait in begun]
        expected = model.predict(rows_of(waits, self.groups)).reshape(len(waits), BINS)
        self.index = dict(zip(waits, gittins(expected).tolist(), strict=True))

    def cached_waits(self) -> list[Wait]:
        """Returns the waits on the paths to the leaves. The blocks that a new request has locked are about to begin others."""
        return list({self.current[block]: None for leaf in self.leaves.values() for block in self.paths[leaf["use_order"]]})

    def observe(self, message: dict[str, Any]) -> None:
        event, node = message["event"], message.get("node", {})
        if event == "admit":
            served = message["request"]["id"] - 1
            if served == self.stops[0]:
                self.learn(served, self.cached_waits())
            for wait in self.begun[served]:
                self.current.update(dict.fromkeys(wait.blocks, wait))
        elif event == "release":
            self.paths[node["use_order"]] = self.requests[message["request"]["id"] - 1]["ids"]
        elif event == "evictable":
            self.leaves[node["id"]] = node
        elif event == "locked" or (event == "evict" and message["whole"]):
            del self.leaves[node["id"]]
        elif event == "evict":
            self.leaves[node["id"]]["depth"] -= message["tokens"]

    def victim(self, now: float) -> dict[str, int]:
        def wait_of(leaf: dict[str, Any]) -> Wait:
            return self.current[self.paths[leaf["use_order"]][leaf["depth"] // BLOCK_TOKENS - 1]]

        def rank(leaf: dict[str, Any]) -> tuple[float, int]:
            wait = wait_of(leaf)
            return self.index[wait][bisect_right(EDGES, max(now - wait.began, 0)) - 1], leaf["use_order"]

        leaf = min(self.leaves.values(), key=rank)
        return {"node": leaf["id"], "max_tokens": leaf["depth"] - wait_of(leaf).start * BLOCK_TOKENS}


def main() -> None:
    policy = Policy(sys.argv[1], json.loads(sys.stdin.readline())["config"])
    print('{"version": 1}', flush=True)
    for line in sys.stdin:
        message = json.loads(line)
        if message["event"] == "victim":
            print(json.dumps(policy.victim(message["now"])), flush=True)
        else:
            policy.observe(message)


if __name__ == "__main__":
    main()
