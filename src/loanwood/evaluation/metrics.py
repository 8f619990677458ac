"""How good a set of probabilities and decisions is. Default is always the positive class."""

import numpy as np

from loanwood.settings.models import Costs

METRICS = ("auc", "gini", "ks", "cost", "recall", "specificity", "precision", "accuracy", "f1", "brier", "log_loss")
COUNTS = ("caught_defaults", "missed_defaults", "refused_good", "accepted_good")


def roc_curve(defaulted: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The shares of good loans and of defaults scored above each cut, and the cuts, from the highest down."""
    good, defaults, cuts = refused_by_cut(defaulted, scores)
    return good / max(good[-1], 1), defaults / max(defaults[-1], 1), cuts


def refused_by_cut(defaulted: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `roc_curve`, in numbers of loans. The first cut refuses none and the last, minus infinity, refuses all."""
    scores = np.asarray(scores)
    order = np.argsort(scores)[::-1]
    falling = scores[order]
    refused = np.r_[0, np.flatnonzero(falling[1:] != falling[:-1]) + 1, len(falling)]
    defaults = np.r_[0, np.cumsum(np.asarray(defaulted, bool)[order])][refused]
    return refused - defaults, defaults, np.r_[falling, -np.inf][refused]


def auc(defaulted: np.ndarray, scores: np.ndarray) -> float:
    """The chance that a default is scored above a good loan, a tie counting half. NaN without both outcomes."""
    return _auc_and_ks(defaulted, scores)[0]


def auc_standard_error(defaulted: np.ndarray, scores: np.ndarray, less: np.ndarray | None = None) -> float:
    """DeLong's standard error of the AUC, or of its difference from that of the scores `less` on the same loans."""
    defaulted = np.asarray(defaulted, bool)
    if min(defaulted.sum(), (~defaulted).sum()) < 2:
        return np.nan
    placed = _placements(defaulted, scores) - (0 if less is None else _placements(defaulted, less))
    return float(np.sqrt(sum(placed[side].var(ddof=1) / side.sum() for side in (defaulted, ~defaulted))))


def loan_costs(defaulted: np.ndarray, refused: np.ndarray, costs: Costs) -> np.ndarray:
    """What each loan's decision cost."""
    return np.where(defaulted, costs.missed_default, costs.refused_good) * (np.asarray(defaulted, bool) != refused)


def measure(defaulted: np.ndarray, probability: np.ndarray, refused: np.ndarray, costs: Costs) -> dict[str, float]:
    """Every one of METRICS and COUNTS. A rate with nothing to divide by is NaN, but precision and F1 are then 0."""
    defaulted, refused = np.asarray(defaulted, bool), np.asarray(refused, bool)
    accepted_good, refused_good, missed, caught = np.bincount(2 * defaulted + refused, minlength=4).tolist()
    area, ks = _auc_and_ks(defaulted, probability)
    given_to_outcome = np.where(defaulted, probability, 1 - np.asarray(probability))
    return {
        "auc": area,
        "gini": 2 * area - 1,
        "ks": ks,
        "cost": (missed * costs.missed_default + refused_good * costs.refused_good) / len(defaulted),
        "recall": caught / (caught + missed or np.nan),
        "specificity": accepted_good / (accepted_good + refused_good or np.nan),
        "precision": caught / max(caught + refused_good, 1),
        "accuracy": (caught + accepted_good) / len(defaulted),
        "f1": 2 * caught / max(2 * caught + missed + refused_good, 1),
        "brier": float(np.mean((1 - given_to_outcome) ** 2)),
        "log_loss": float(-np.mean(np.log(np.maximum(given_to_outcome, 1e-15)))),
    } | dict(zip(COUNTS, (caught, missed, refused_good, accepted_good), strict=True))


def _auc_and_ks(defaulted: np.ndarray, scores: np.ndarray) -> tuple[float, float]:
    if np.all(defaulted) or not np.any(defaulted):
        return np.nan, np.nan
    good, defaults, _ = roc_curve(defaulted, scores)
    return float(np.trapezoid(defaults, good)), float(np.abs(defaults - good).max())


def _placements(defaulted: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each loan, the share of the loans with the other outcome that it is ranked rightly against."""
    good, defaults, cuts = roc_curve(defaulted, scores)
    at = np.searchsorted(-cuts, -np.asarray(scores))
    return np.where(defaulted, 1 - (good[at] + good[at + 1]) / 2, (defaults[at] + defaults[at + 1]) / 2)
