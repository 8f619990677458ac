"""Cutting a column into groups, none so small that its default rate describes one borrower."""

from collections.abc import Sized

import numpy as np
import pandas as pd

from loanwood.report.markup import shown

SMALLEST_GROUP = 10
BLANK = "(blank)"
_QUANTILE_SAMPLE = 50_000


def bands_of(values: pd.Series, most: int) -> tuple[np.ndarray, list[str]]:
    """Each loan's band, as a position in the labels. Numbers are cut at quantiles; rare categories are pooled."""
    if values.dtype.kind in "iuf":
        bands, labels = _number_bands(values.to_numpy(float), most)
    else:
        categories = values.astype("category").cat
        bands, labels = categories.codes.to_numpy(), [str(level) for level in categories.categories]
    bands = np.where(bands < 0, len(labels), bands)
    return _pooled(bands, [*labels, BLANK], most + 1)


def band_means(bands: np.ndarray, **values: np.ndarray) -> dict[str, np.ndarray]:
    """The number of loans in each band, and the mean of each named array there."""
    loans = np.bincount(bands)
    return {"loans": loans} | {name: np.bincount(bands, value) / loans for name, value in values.items()}


def round_quantiles(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Distinct quantiles, rounded to a hundredth or so of the column's spread, and away from its extreme loans."""
    known = values[~np.isnan(values)]
    known = np.sort(known[:: 1 + len(known) // _QUANTILE_SAMPLE])
    if len(known) < 2 * SMALLEST_GROUP:
        return np.empty(0)
    positions = np.clip((shares * len(known)).astype(int), SMALLEST_GROUP - 1, len(known) - SMALLEST_GROUP)
    quantiles = np.unique(known[positions])
    gap = np.diff(quantiles).min() if len(quantiles) > 1 else abs(quantiles[0]) or 1
    return np.unique(quantiles.round(1 - int(np.floor(np.log10(gap)))))


def sample_rows(loans: Sized, most: int) -> np.ndarray:
    """The positions of a simple random sample, the same in every report."""
    return np.sort(np.random.default_rng(0).choice(len(loans), min(most, len(loans)), replace=False))


def number_label(value: float) -> str:
    return shown(value + 0.0, ",.10g" if abs(value) >= 1e4 else ".10g")


def _number_bands(values: np.ndarray, most: int) -> tuple[np.ndarray, list[str]]:
    blank = np.isnan(values)
    known = values[~blank]
    edges = round_quantiles(known, np.arange(1, most) / most)
    if len(edges) == 1 and np.count_nonzero(known > edges[0]) < SMALLEST_GROUP:
        # Nearly every loan has the top value, as in a flag that is mostly on.
        edges = round_quantiles(known, np.zeros(1))
    up_to = np.cumsum(np.bincount(np.searchsorted(edges, known), minlength=len(edges) + 1))
    kept, before = [], 0
    for edge, count in zip(edges, up_to[:-1], strict=True):
        if min(count - before, len(known) - count) >= SMALLEST_GROUP:
            kept.append(edge)
            before = count
    labels = [f"\N{LESS-THAN OR EQUAL TO} {number_label(edge)}" for edge in kept]
    labels.append(f"> {number_label(kept[-1])}" if kept else "any value")
    return np.where(blank, -1, np.searchsorted(kept, values)), labels


def _pooled(bands: np.ndarray, labels: list[str], most: int) -> tuple[np.ndarray, list[str]]:
    """Small bands are merged, not hidden: the totals would give a hidden band away."""
    counts = np.bincount(bands, minlength=len(labels))
    largest = np.argsort(-counts, kind="stable")[:most]
    kept, others = largest[counts[largest] >= SMALLEST_GROUP], "(others)"
    left_over = len(bands) - counts[kept].sum()
    if 0 < left_over < SMALLEST_GROUP and len(kept):
        kept, others = kept[:-1], f"{labels[kept[-1]]}, and others"
    kept = np.sort(kept)
    position = np.full(len(labels), len(kept))
    position[kept] = np.arange(len(kept))
    return position[bands], [labels[band] for band in kept] + ([others] if left_over else [])
