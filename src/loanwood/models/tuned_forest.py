"""The random forest as a candidate: tuned on out-of-bag scores, and grown until they settle."""

import math

import numpy as np

from loanwood.models.growing import NODE_SIZES, Growing
from loanwood.models.splits import sample
from loanwood.models.training import Learnt, Training

_TUNING_ROWS = 39_000
_FEWEST_TREES, _MOST_TREES = 200, 1000
_LUCK_WHEN_SETTLED = 0.004


def learn(training: Training) -> Learnt:
    tuned = training.shared(tune)
    return Learnt(tuned.forest.ensemble, "share", tuned.rows, tuned.scores()[0], tuned.parameters)


def tune(training: Training) -> Growing:
    if given := training.given:
        growing = Growing(training, given["columns_per_split"], given["node_size"], given["trees"])
        growing.cut(growing.sizes[0])
        return growing
    growing = _search(training)
    growing.grow_to(max(len(growing), _FEWEST_TREES))
    while (wanted := min(len(growing) * growing.luck() / _LUCK_WHEN_SETTLED, _MOST_TREES)) > 1.05 * len(growing):
        growing.grow_to(50 * math.ceil(wanted / 50))
    return growing


def _search(training: Training) -> Growing:
    """Halve or double the columns per split for as long as it helps; each try answers for every node size."""
    columns = training.inputs.shape[1]
    trial = training.take(sample(training.defaulted, _TUNING_ROWS, training.seed)[0])
    ladder = sorted({min(2**step, columns) for step in range(columns.bit_length() + 1)})
    trees = int(np.clip(1_500_000 / len(trial) / max(1, columns / 30) ** 0.5, 64, 400))

    start = at = math.isqrt(columns).bit_length() - 1
    growing = Growing(trial, ladder[at], 1, trees)
    area, node_size = growing.best()
    for step in (-1, 1):
        while 0 <= at + step < len(ladder):
            # Trees need only be a little deeper than the best so far.
            rival = Growing(trial, ladder[at + step], _step_down(node_size, 3), trees)
            if (found := rival.best())[0] <= area:
                break
            at, growing, (area, node_size) = at + step, rival, found
        if at != start:
            break
    if len(trial) < len(training):
        growing = Growing(training, ladder[at], _step_down(node_size, 1), trees)
        node_size = growing.best()[1]
    growing.cut(node_size)
    return growing


def _step_down(node_size: int, steps: int) -> int:
    return int(NODE_SIZES[max(np.searchsorted(NODE_SIZES, node_size) - steps, 0)])
