"""Every split of grown trees, against a search of all cuts and subsets."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.special import xlogy

from loanwood.trees.binning import bin_table
from loanwood.trees.grower import Growth, grow_trees
from loanwood.trees.sampling import every_row, tree_seeds
from loanwood.trees.splitting import ENTROPY, GAIN_RATIO, GINI


def random_loans(random, rows):
    table = pd.DataFrame(
        {
            "amount": random.normal(size=rows),
            "term": random.integers(0, random.integers(2, 40), rows).astype(float),
            "purpose": random.choice(list("abcdef")[: random.integers(2, 7)], rows),
        }
    )
    table = table.mask(random.random(table.shape) < random.choice([0, 0.2], 3))
    risk = table.amount.fillna(2) - table.term.isna() + table.purpose.isin(["a", "d"])
    return bin_table(table), random.logistic(size=rows) < risk.to_numpy(float) - 1


def all_sides(binned, column, rows):
    """Every way to part these rows on a column, as masks of the left side."""
    codes = binned.codes[rows, column]
    present = np.unique(codes)
    if binned.bins.is_category[column]:
        subsets = (subset for size in range(1, len(present)) for subset in combinations(present, size))
        return np.array([np.isin(codes, subset) for subset in subsets], bool).reshape(-1, len(rows))
    below = codes <= present[:, None]
    return np.concatenate([below, below & (codes != 0)]) if present[0] == 0 else below


def impurity(criterion, weight, bad):
    whole = np.maximum(weight, 1e-12)
    if criterion == GINI:
        return bad * (weight - bad) / whole
    good = np.maximum(weight - bad, 0)
    return -(xlogy(bad, bad / whole) + xlogy(good, good / whole)) / np.log(2)


def gains(criterion, sides, weights, defaulted):
    bad = weights * defaulted
    parts = impurity(criterion, sides @ weights, sides @ bad) + impurity(criterion, ~sides @ weights, ~sides @ bad)
    return impurity(criterion, weights.sum(), bad.sum()) - parts


def nodes_with_rows(tree, binned, rows):
    waiting = [(0, rows)]
    while waiting:
        node, rows = waiting.pop()
        left = None
        if tree.column[node] >= 0:
            left = ~tree.right_codes(node)[binned.codes[rows, tree.column[node]]]
            waiting += [(tree.left[node], rows[left]), (tree.left[node] + 1, rows[~left])]
        yield node, rows, left


@pytest.mark.parametrize("criterion", [GINI, ENTROPY])
@pytest.mark.parametrize("seed", range(24))
def test_every_split_is_the_best_and_every_leaf_has_none(criterion, seed):
    random = np.random.default_rng(seed)
    binned, defaulted = random_loans(random, [7, 60, 250, 900][seed % 4])
    weights = [np.ones(len(binned)), random.integers(0, 4, len(binned)) + 0.0, random.random(len(binned)) + 0.01][
        seed % 3
    ]
    min_rows, min_weight = random.choice([1, 1, 4]), random.choice([0, 0, 2.5])
    growth = Growth(criterion=criterion, min_rows=min_rows, min_weight=min_weight)
    tree = grow_trees(binned, defaulted, every_row(len(binned), weights), growth, tree_seeds(seed, 1))

    def allowed(sides, own):
        rows_enough = np.minimum(sides.sum(-1), (~sides).sum(-1)) >= min_rows
        return rows_enough & (np.minimum(sides @ own, ~sides @ own) >= min_weight)

    # Under a least size, the best subset of levels need not be a cut of their order, and only cuts are tried.
    exhaustive = range(3) if min_rows == 1 and not min_weight else range(2)
    for node, rows, left in nodes_with_rows(tree, binned, np.flatnonzero(weights)):
        own, outcomes = weights[rows], defaulted[rows]
        assert tree.rows[node] == len(rows)
        assert (tree.draws[node], tree.value[node]) == pytest.approx((own.sum(), own @ outcomes / own.sum()), 1e-4)
        sides = np.concatenate([all_sides(binned, column, rows) for column in exhaustive])
        sides = sides[allowed(sides, own)]
        if left is None:
            assert not len(sides) or outcomes.all() or not outcomes.any()
        else:
            assert allowed(left, own)
            best = gains(criterion, sides, own, outcomes).max(initial=0)
            assert gains(criterion, left, own, outcomes) >= best * (1 - 1e-4) - 1e-6 * own.sum()


@pytest.mark.parametrize("seed", range(12))
def test_the_gain_ratio_chooses_among_columns_with_at_least_the_mean_gain(seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.integers(0, [3, 10, 40, 200, 4], (400, 5))).astype({4: "category"})
    defaulted = random.logistic(size=400) < 3 * (table.astype(int) / [3, 10, 40, 200, 4] - 0.5).sum(axis=1).to_numpy()
    binned, rows, ones = bin_table(table), np.arange(400), np.ones(400)
    growth = Growth(criterion=GAIN_RATIO, min_weight=2, max_depth=1)
    tree = grow_trees(binned, defaulted, every_row(400), growth, tree_seeds(seed, 1))

    found = []
    for column in range(5):
        sides = all_sides(binned, column, rows)
        sides = sides[np.minimum(sides.sum(1), (~sides).sum(1)) >= (2 if column == 4 else 20)]
        gain = gains(ENTROPY, sides, ones, defaulted)
        charge = 2 if column == 4 else np.log2(len(sides))
        found.append((gain.max() - charge, impurity(ENTROPY, 400, sides[gain.argmax()].sum())))
    gain, information = np.array(found).T
    assert tree.column[0] == np.argmax(np.where(gain >= gain[gain > 0].mean(), gain / information, 0))


def test_a_cut_lies_midway_between_the_values_in_the_node():
    binned, weights = bin_table(np.arange(100.0)[:, None]), np.zeros(100)
    weights[[10, 90]] = 1
    tree = grow_trees(binned, np.arange(100) > 50, every_row(100, weights), Growth(), tree_seeds(0, 1))
    assert tree.score(binned.codes).sum() in (49, 50)
