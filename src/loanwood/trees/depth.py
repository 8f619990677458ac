"""Where in a forest each column is used: minimal depths and interactions, as R's randomForestExplainer defines them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from loanwood.scorer.compiling import kernel
from loanwood.scorer.trees import Trees

Sample = Literal["top_trees", "all_trees", "relevant_trees"]
"""How many trees a mean depth is taken over: as many as the most used column has, all, or only those that use it.

Trees that are counted without using the column are given a depth beyond their others.
"""


@dataclass(frozen=True)
class Depths:
    trees: Trees
    names: pd.Index
    minimal: np.ndarray
    """Trees by columns: the depth of the shallowest split on the column, the root's being 0; or -1."""
    shallowest: np.ndarray
    """Trees by columns: that split's node, the leftmost where several tie."""
    splits: np.ndarray

    @classmethod
    def of(cls, trees: Trees, names: Sequence[str]) -> Self:
        found = _shallowest_splits(trees.starts, trees.column, trees.left, len(names))
        return cls(trees, pd.Index(names, name="column"), *found)

    def mean_minimal(self, sample: Sample = "top_trees") -> np.ndarray:
        users = (self.minimal >= 0).sum(axis=0)
        fill = np.mean(1 + self.minimal.max(axis=1))
        means = self._filled_mean(np.maximum(self.minimal, 0).sum(axis=0), users, fill, sample)
        return np.where(users > 0, means, np.nan)

    def measures(self, sample: Sample = "top_trees") -> pd.DataFrame:
        """By column. `p_value` is the chance of so many splits if columns were picked at random."""
        return pd.DataFrame(
            {
                "mean_min_depth": self.mean_minimal(sample),
                "no_of_nodes": self.splits,
                "no_of_trees": (self.minimal >= 0).sum(axis=0),
                "times_a_root": (self.minimal == 0).sum(axis=0),
                "p_value": bdtrc(self.splits - 1, self.splits.sum(), 1 / len(self.names)),
            },
            self.names,
        )

    def distribution(self) -> pd.DataFrame:
        """Columns by depths: the number of trees in which that is the column's minimal depth."""
        depths = range(self.minimal.max() + 1)
        return pd.DataFrame({depth: (self.minimal == depth).sum(axis=0) for depth in depths}, self.names)

    def interactions(self, roots: Sequence[str], sample: Sample = "top_trees") -> pd.DataFrame:
        """For each root and each column in use: how often, and how far, the column is split on below the root."""
        tops = np.ascontiguousarray(self.shallowest[:, [self.names.get_loc(root) for root in roots]].T)
        total, occurrences, heights = _distances_below(self.trees.column, self.trees.left, tops, len(self.names))
        fill = heights / np.maximum((tops >= 0).sum(axis=1), 1)
        table = pd.DataFrame(
            {
                "root": np.repeat(np.array(roots, object), len(self.names)),
                "column": np.tile(self.names, len(roots)),
                "occurrences": occurrences.ravel(),
                "mean_min_depth": self._filled_mean(total, occurrences, fill[:, None], sample).ravel(),
                "uncond_mean_min_depth": np.tile(self.mean_minimal(sample), len(roots)),
            }
        )
        table = table[np.tile(self.splits > 0, len(roots))]
        return table.sort_values(["occurrences", "mean_min_depth"], ascending=[False, True], ignore_index=True)

    def _filled_mean(self, total: np.ndarray, count: np.ndarray, fill: np.ndarray, sample: Sample) -> np.ndarray:
        over = {"top_trees": count.max(initial=0), "all_trees": len(self.minimal), "relevant_trees": count}[sample]
        return (total + (over - count) * fill) / np.where(over > 0, over, np.nan)


@kernel
def _breadth_first(left: np.ndarray, top: int, nodes: np.ndarray, depths: np.ndarray) -> int:
    """List the splits from `top` down, level by level and left to right, and return their number."""
    nodes[0], depths[0] = top, 0
    done, listed = 0, int(left[top] >= 0)
    while done < listed:
        first = left[nodes[done]]
        for child in (first, first + 1):
            nodes[listed], depths[listed] = child, depths[done] + 1
            listed += left[child] >= 0
        done += 1
    return listed


@kernel
def _shallowest_splits(
    starts: np.ndarray, column: np.ndarray, left: np.ndarray, columns: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    minimal = np.full((len(starts) - 1, columns), -1, np.int32)
    shallowest = np.full((len(starts) - 1, columns), -1, np.int64)
    splits = np.zeros(columns, np.int64)
    nodes, depths = np.empty(len(left) + 1, np.int64), np.empty(len(left) + 1, np.int32)
    for tree in range(len(starts) - 1):
        for k in range(_breadth_first(left, starts[tree], nodes, depths)):
            used = column[nodes[k]]
            splits[used] += 1
            if minimal[tree, used] < 0:
                minimal[tree, used], shallowest[tree, used] = depths[k], nodes[k]
    return minimal, shallowest, splits


@kernel
def _distances_below(
    column: np.ndarray, left: np.ndarray, tops: np.ndarray, columns: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Summed over the subtrees in each row of `tops`: each column's distance, its occurrences, and the height."""
    total, occurrences = np.zeros((len(tops), columns), np.int64), np.zeros((len(tops), columns), np.int64)
    heights, seen_under = np.zeros(len(tops), np.int64), np.full(columns, -1, np.int64)
    nodes, depths = np.empty(len(left) + 1, np.int64), np.empty(len(left) + 1, np.int32)
    for root in range(len(tops)):
        seen_under[:] = -1
        for top in tops[root]:
            if top < 0:
                continue
            listed = _breadth_first(left, top, nodes, depths)
            heights[root] += depths[listed - 1] + 1
            for k in range(1, listed):
                used = column[nodes[k]]
                if seen_under[used] != top:
                    seen_under[used] = top
                    total[root, used] += depths[k] - 1
                    occurrences[root, used] += 1
    return total, occurrences, heights
