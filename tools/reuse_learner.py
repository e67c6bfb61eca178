"""Measures what features are worth to an eviction policy, with a learner that is trained in advance.

It is a policy for a serial replay of the same gzipped Mooncake trace. Needs `pip install scikit-learn`.

    radish replay --serial --halves --trace TRACE --capacity-tokens 2Mi --policy hazard --policy-timeout 5m \\
        --policy-command 'learner=python3 tools/reuse_learner.py TRACE' \\
        --policy-grid 'learner={"features": ["", "reply", "pauses", "prompt", "reply pauses prompt"]}'

Gradient-boosted trees learn, from the first half of the trace alone, the rate at which waiting blocks return at each
age. The policy evicts the leaf of the lowest Gittins index, as hazard does. Every feature is known when its wait
begins, so the second half's hit rate is one that a server could have had.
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


def predict_returns(waits: list[Wait], groups: list[str], horizon: float, seed: int) -> NDArray[np.float64]:
    """Returns the returns expected of each wait in each bin. It learns only from what happened before the horizon."""
    features = np.array([[value for group in groups for value in wait.features[group]] for wait in waits], dtype=float)
    rows = np.column_stack([np.repeat(features, BINS, axis=0), np.tile(np.arange(BINS), len(waits))])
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
    model.fit(rows[seen], returns.ravel()[seen] / exposure.ravel()[seen], (weight * exposure).ravel()[seen])
    return np.asarray(model.predict(rows)).reshape(len(waits), BINS)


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
        waits = [wait for begun in self.begun for wait in begun]
        horizon = self.requests[len(self.requests) // 2]["now"]
        expected = predict_returns(waits, ["", *config["features"].split()], horizon, config.get("seed", 0))
        self.index = dict(zip(waits, gittins(expected).tolist(), strict=True))

        self.current: dict[int, Wait] = {}
        # The blocks of the request that ended at each use_order.
        self.paths: dict[int, list[int]] = {}
        self.leaves: dict[int, dict[str, Any]] = {}

    def observe(self, message: dict[str, Any]) -> None:
        event, node = message["event"], message.get("node", {})
        if event == "admit":
            for wait in self.begun[message["request"]["id"] - 1]:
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
