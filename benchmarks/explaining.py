"""What explaining a forest costs, on the Taiwan data and one thread: against fitting it, and against scikit-learn.

scikit-learn shuffles each column on loans that its forest has not seen; loanwood on each tree's out-of-bag loans. The
first comparison gives both the same work: one shuffle, on as many loans as a tree leaves out. The second leaves
scikit-learn its default of five shuffles.
"""

import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import ensemble, inspection

from loanwood.trees.binning import bin_table
from loanwood.trees.depth import Depths
from loanwood.trees.forest import grow_forest
from loanwood.trees.importance import permutation_importance

TAIWAN = Path(__file__).resolve().parents[2] / "shared" / "data" / "taiwan.xls"
DEEP_TREES, SHUFFLED_TREES, LEARNT_FROM = 500, 50, 21_900


def timed(action):
    began = time.process_time()
    return action(), time.process_time() - began


def all_depth_measures(forest):
    depths = Depths.of(forest.trees, forest.binned.bins.names)
    return depths.distribution(), depths.interactions(depths.measures().mean_min_depth.nsmallest(6).index)


def main():
    loans = pd.read_excel(TAIWAN, header=1, index_col="ID", engine="calamine").sample(frac=1, random_state=0)
    defaulted = loans.pop("default payment next month").eq(1).to_numpy()
    table = np.ascontiguousarray(loans, np.float32)
    small = grow_forest(bin_table(table[:100]), defaulted[:100], 2)
    all_depth_measures(small), permutation_importance(small)

    deep, fitting = timed(lambda: grow_forest(bin_table(table), defaulted, DEEP_TREES))
    _, measuring = timed(lambda: all_depth_measures(deep))
    rows = [(f"depth measures and interactions, {DEEP_TREES} deep trees", measuring, "fitting them", fitting)]

    # The 8,100 loans left over are as many as a bootstrap of the others leaves out.
    known, unseen = slice(LEARNT_FROM), slice(LEARNT_FROM, None)
    forest = grow_forest(bin_table(table[known]), defaulted[known], SHUFFLED_TREES)
    ours, shuffling = timed(lambda: permutation_importance(forest))
    peer = ensemble.RandomForestClassifier(SHUFFLED_TREES, random_state=0).fit(table[known], defaulted[known])
    for repeats, rival in [(1, "scikit-learn, one shuffle"), (5, "scikit-learn, by default")]:
        theirs, seconds = timed(
            lambda n=repeats: inspection.permutation_importance(peer, table[unseen], defaulted[unseen], n_repeats=n)
        )
        rows.append((f"permutation importance, {SHUFFLED_TREES} deep trees", shuffling, rival, seconds))

    print("| Work | Against | Times faster |\n|---|---|---|")
    for work, own, rival, seconds in rows:
        print(f"| {work} | {rival} | {seconds / own:.0f} |")
    leaders = loans.columns[[ours.accuracy_decrease.argmax(), theirs.importances_mean.argmax()]]
    print(f"\nLeading column: {leaders[0]} here, {leaders[1]} in scikit-learn.")


if __name__ == "__main__":
    main()
