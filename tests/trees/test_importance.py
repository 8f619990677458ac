from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from loanwood.trees.binning import bin_table
from loanwood.trees.forest import grow_forest
from loanwood.trees.importance import permutation_importance, shuffled_losses


def forest_of(seed, loans=700, offset=0.0, **growth):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "driver": random.normal(size=loans),
            "gappy": np.where(random.random(loans) < 0.3, np.nan, random.normal(size=loans)),
            "region": pd.Categorical(random.choice(list("abcdef"), loans)),
            "noise": random.normal(size=loans),
        }
    )
    defaulted = 1.5 * table.driver + table.region.isin(["a", "d"]) + random.logistic(size=loans) > offset
    return grow_forest(bin_table(table), defaulted.to_numpy(), 40, seed=seed, **growth)


@pytest.mark.parametrize(("seed", "node_size"), [(0, 1), (1, 6), (2, 700)])
def test_detours_equal_scoring_each_shuffled_table_in_full(seed, node_size):
    forest = forest_of(seed, node_size=node_size)
    rows, donors = np.arange(700), np.random.default_rng(seed).permutation(700)
    for tree in (0, 7):
        one, codes = forest.trees.take([tree]), forest.binned.codes

        def losses(codes, one=one):
            wrong = np.abs(one.voting().score(codes) - forest.defaulted)
            return np.array([wrong.mean(), np.mean((one.score(codes) - forest.defaulted) ** 2)])

        shuffled = [np.where(np.arange(4) == column, codes[donors], codes) for column in range(4)]
        expected = np.column_stack([losses(table) - losses(codes) for table in shuffled])
        found = shuffled_losses(forest, tree, rows, donors)
        np.testing.assert_allclose(found, expected, atol=1e-7)


def test_noise_that_deep_trees_memorised_gets_no_credit():
    importance = permutation_importance(forest_of(0))
    assert importance.accuracy_decrease["driver"] > 0.1
    assert abs(importance.accuracy_decrease["noise"]) < 0.015


def test_rare_defaults_leave_accuracy_blind_but_not_the_squared_error():
    importance = permutation_importance(forest_of(0, loans=6000, offset=5.5, min_leaf=300), most_rows=1000)
    assert not importance.accuracy_decrease.any()
    assert importance.error_increase.idxmax() == "driver"


def test_threads_change_nothing():
    forest = forest_of(3)
    pd.testing.assert_frame_equal(permutation_importance(forest), permutation_importance(replace(forest, threads=2)))
