"""What a candidate is given to learn from, and what it hands back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from loanwood.models.splits import deal
from loanwood.scorer.calibration import Scale
from loanwood.scorer.predictor import Predictor
from loanwood.settings import Settings

if TYPE_CHECKING:
    from loanwood.trees.binning import Binned

INNER_FOLDS = 5
# With this many of the rarer outcome held out, more inner folds no longer change the tuning or the calibration.
_ENOUGH_HELD_OUT = 1000


@dataclass(eq=False)
class Training:
    """The loans of one training set. Nothing held out is reachable from here."""

    inputs: pd.DataFrame
    defaulted: np.ndarray
    groups: np.ndarray | None
    """The same number for rows that must share every split and bootstrap draw; None where all rows stand alone."""
    settings: Settings
    threads: int = 1
    given: dict[str, Any] = field(default_factory=dict)
    """Parameters from an earlier fit, which a candidate may use instead of tuning."""
    _shared: dict[Callable[..., Any], Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.defaulted)

    @property
    def seed(self) -> int:
        return self.settings.seed

    @cached_property
    def binned(self) -> "Binned":
        from loanwood.models.pooling import pool_rare_levels
        from loanwood.trees.binning import bin_table

        return pool_rare_levels(bin_table(self.inputs, self.threads), self.defaulted)

    def take(self, rows: np.ndarray) -> "Training":
        """The loans at these distinct positions, in order."""
        if len(rows) == len(self):
            return self
        groups = None if self.groups is None else self.groups[rows]
        return Training(self.inputs.take(rows), self.defaulted[rows], groups, self.settings, self.threads)

    def shared(self, make: Callable[["Training"], Any]) -> Any:
        """`make(self)`, worked out once for all the candidates that ask."""
        if make not in self._shared:
            self._shared[make] = make(self)
        return self._shared[make]

    def inner_splits(self, folds: int = INNER_FOLDS) -> list[tuple[np.ndarray, np.ndarray]]:
        """Rows to learn from and rows to test on: every fold of a small table, and fewer as it grows."""
        part = deal(self.defaulted, self.groups, folds, self.seed)
        rarer = min(self.defaulted.sum(), (~self.defaulted).sum())
        used = min(folds, int(np.ceil(folds * _ENOUGH_HELD_OUT / rarer)))
        return [(np.flatnonzero(part != fold), np.flatnonzero(part == fold)) for fold in range(used)]


@dataclass(frozen=True)
class Learnt:
    predictor: Predictor
    scale: Scale
    rows: np.ndarray
    """The training rows to calibrate on."""
    scores: np.ndarray
    """Their scores, each from a fit that did not see the row."""
    parameters: dict[str, Any] = field(default_factory=dict)
    note: str = ""
    """Any approximation that the leaderboard must name."""
    by_majority: bool = False
    """Refuse where the score is above a half, whatever the settings' cut."""


def unseen_scores(
    training: Training, score: Callable[[np.ndarray, np.ndarray], np.ndarray], folds: int = INNER_FOLDS
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that the inner splits test on, and `score(learn_rows, test_rows)` for them, along its last axis."""
    splits = training.inner_splits(folds)
    return np.concatenate([test for _, test in splits]), np.concatenate([score(*split) for split in splits], axis=-1)
