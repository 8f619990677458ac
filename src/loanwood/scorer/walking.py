"""The format of a node, and the kernels that walk loans down trees.

A node is one 64-bit word, 0 for a leaf. A split holds, from the top: the position of its left child within its tree
(the right child follows it), its rule, and its column. A rule is a row of 256 bits, set for the codes that go right.
The first 512 rules serve every split on a number; each split on a category has a rule of its own after them.
"""

from typing import NamedTuple

import numpy as np

from .bins import BLANK, CODES
from .compiling import kernel, subkernel

LEFT_SHIFT, RULE_SHIFT = 40, 16
RULE_MASK, COLUMN_MASK = (1 << 24) - 1, (1 << 16) - 1
MAX_NODES = (1 << 23) - 1
"""In one tree."""
MAX_COLUMNS = COLUMN_MASK + 1
NUMBER_RULES = 2 * CODES
ABREAST = 256


def _number_rules() -> np.ndarray:
    """Rule 2c sends the codes above c to the right; rule 2c + 1 sends blanks there too."""
    rule = np.arange(NUMBER_RULES)
    right = np.arange(CODES) > rule[:, None] // 2
    right[:, BLANK] = rule % 2
    return np.packbits(right, axis=1, bitorder="little").view("<i8")


SHARED_RULES = _number_rules()


class Paths(NamedTuple):
    """What a walk needs of a list of trees."""

    starts: np.ndarray
    nodes: np.ndarray
    rule_starts: np.ndarray
    """For each tree, the number of category rules in the trees before it."""
    rules: np.ndarray


@subkernel
def goes_right(rules: np.ndarray, rule: int, code: int) -> int:
    return (rules[np.uint64(rule), np.uint64(code >> 6)] >> (code & 63)) & 1


@subkernel
def child(node: int, rules: np.ndarray, rule_start: int, code: int) -> int:
    """Where in its tree a split sends a loan that has this code in the split's column, `node & COLUMN_MASK`."""
    rule = (node >> RULE_SHIFT) & RULE_MASK
    return (node >> LEFT_SHIFT) + goes_right(rules, rule + rule_start * (rule >= NUMBER_RULES), code)


@subkernel
def descend(paths: Paths, tree: int, codes: np.ndarray, rows: np.ndarray, leaves: np.ndarray, live: np.ndarray) -> None:
    """Set `leaves[i]` to the position within the tree of the leaf that `codes[rows[i]]` reaches.

    The rows walk abreast, one level at a time, so that their waits for memory overlap and no branch depends on a
    loan; about `ABREAST` of them is best. `rows`, `leaves` and the scratch array `live` are uint32.
    """
    nodes, rule_start = paths.nodes[paths.starts[tree] :], paths.rule_starts[tree]
    for i in range(len(rows)):
        leaves[i], live[i] = 0, i
    walking = len(rows) if nodes[0] else 0
    while walking:
        kept = 0
        for j in range(walking):
            i = live[j]
            node = nodes[leaves[i]]
            at = np.uint64(child(node, paths.rules, rule_start, codes[rows[i], node & COLUMN_MASK]))
            leaves[i], live[np.uint64(kept)] = at, i
            kept += nodes[at] != 0
        walking = kept


@kernel
def walk(
    paths: Paths, value: np.ndarray, codes: np.ndarray, scratch: np.ndarray, sums: np.ndarray, leaves: np.ndarray
) -> None:
    """Add each row's leaf values to `sums`, and record its leaves in `leaves` unless that is empty."""
    rows, reached, live = scratch[0], scratch[1], scratch[2]
    for tree in range(len(paths.starts) - 1):
        start = paths.starts[tree]
        for first in range(0, len(codes), ABREAST):
            count = min(ABREAST, len(codes) - first)
            for i in range(count):
                rows[i] = first + i
            descend(paths, tree, codes, rows[:count], reached, live)
            for i in range(count):
                sums[rows[i]] += value[np.uint64(start + reached[i])]
            if len(leaves):
                for i in range(count):
                    leaves[tree, rows[i]] = start + reached[i]


@kernel
def credit_columns(
    leaves: np.ndarray, parent: np.ndarray, nodes: np.ndarray, value: np.ndarray, out: np.ndarray
) -> None:
    """Climb from each leaf to its root, crediting every change in value to the column that was split."""
    for tree in range(leaves.shape[0]):
        for row in range(leaves.shape[1]):
            at = leaves[tree, row]
            while parent[np.uint64(at)] >= 0:
                above = parent[np.uint64(at)]
                change = np.float64(value[np.uint64(at)]) - np.float64(value[np.uint64(above)])
                out[row, nodes[np.uint64(above)] & COLUMN_MASK] += change
                at = above
