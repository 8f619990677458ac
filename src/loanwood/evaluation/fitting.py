"""From training rows to a calibrated model with its cut."""

from dataclasses import dataclass

import numpy as np

from loanwood.data.loans import Loans
from loanwood.models.calibrating import calibrate, recentred
from loanwood.models.candidates import CANDIDATES
from loanwood.models.splits import odds, sample
from loanwood.models.training import Training
from loanwood.scorer.predictor import Fitted
from loanwood.settings import Settings
from loanwood.settings.models import Costs

# A model's `most_rows` is for tables up to this wide. Wider ones are sampled sooner, but never below the least.
_USUAL_COLUMNS, _LEAST_SAMPLE = 50, 15_000


@dataclass(frozen=True)
class Sample:
    training: Training
    available: int
    good_weight: float
    """How many good loans each good one stands for, where defaults were more likely to be drawn."""


def sample_size(key: str, loans: Loans) -> int:
    return max(_LEAST_SAMPLE, CANDIDATES[key].most_rows * _USUAL_COLUMNS // max(loans.inputs.shape[1], _USUAL_COLUMNS))


def draw(loans: Loans, groups: np.ndarray | None, rows: np.ndarray, size: int, settings: Settings) -> Sample:
    """The loans at `rows`, or `size` of them if there are more."""
    drawn, good_weight = sample(loans.defaulted[rows], size, settings.seed)
    return Sample(Training(loans.inputs, loans.defaulted, groups, settings).take(rows[drawn]), len(rows), good_weight)


def fit(key: str, drawn: Sample) -> tuple[Fitted, str]:
    """The fitted model, and a note if it learnt from a sample or by an approximation."""
    training, settings = drawn.training, drawn.training.settings
    learnt = CANDIDATES[key].learn(training)
    if not np.isfinite(learnt.scores).all():
        raise ArithmeticError("it gave scores that are not numbers")
    defaulted = training.defaulted[learnt.rows]
    # The rows to calibrate on may be a sample of the sample.
    good_weight = drawn.good_weight * odds(defaulted) / odds(training.defaulted)
    calibration = calibrate(learnt.scores, defaulted, learnt.scale, good_weight)
    unseen = calibration.apply(learnt.scores)
    if learnt.spared is not None and len(learnt.spared):
        final = learnt.predictor.score(training.inputs.take(learnt.spared))
        calibration = recentred(calibration, final, unseen[np.isin(learnt.rows, learnt.spared)].mean())

    votes = learnt.scale == "share" and abs(np.log(drawn.good_weight)) < 0.01
    majority = float(calibration.apply(np.array([0.5]))[0]) if votes or learnt.by_majority else 0.5
    if learnt.by_majority:
        cut = majority
    elif settings.models.cut == "keep_accuracy":
        cut = cut_keeping_accuracy(unseen, np.where(defaulted, 1, good_weight), majority, settings.costs)
    else:
        cut = settings.costs.cut
    sampled = f"learnt from a sample of {len(training):,} loans" if len(training) < drawn.available else ""
    note = "; ".join(filter(None, (sampled, learnt.note)))
    return Fitted(key, learnt.predictor, calibration, cut, learnt.parameters), note


def cut_keeping_accuracy(probability: np.ndarray, weights: np.ndarray, majority: float, costs: Costs) -> float:
    """The cut nearest to the cost cut that is expected to make no more mistakes than the cut `majority`.

    Counting the actual mistakes instead would pick a lucky cut, which loses accuracy on new loans.
    """
    order = np.argsort(probability)
    rising = np.r_[0, probability[order]]
    # The mistakes expected when the first loans are accepted, less those when none is.
    mistakes = np.r_[0, np.cumsum(weights[order] * (2 * rising[1:] - 1))]
    allowed = np.flatnonzero(mistakes <= mistakes[np.searchsorted(rising, majority, "right") - 1] + 1e-9)
    # Midway between two loans, so that rounding cannot move one across.
    cuts = (rising + np.r_[rising[1:], 1]) / 2
    return float(np.clip(costs.cut, cuts[allowed[0]], cuts[allowed[-1]]))
