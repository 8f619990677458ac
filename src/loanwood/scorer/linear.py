"""Scoring with a logistic regression."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from .terms import CategoryTerms, NumberTerms, Terms


@dataclass(frozen=True, eq=False)
class LinearModel:
    terms: Terms
    coefficients: np.ndarray

    def score(self, inputs: pd.DataFrame) -> np.ndarray:
        return np.concatenate([self.terms.apply(batch) @ self.coefficients for batch in self.terms.batches(inputs)])

    def contributions(self, inputs: pd.DataFrame) -> np.ndarray:
        """Measured from a loan with median numbers and the commonest levels."""
        effects = [self._effect(position, inputs[column.column]) for position, column in enumerate(self.terms.columns)]
        return np.column_stack(effects)

    def odds_ratios(self) -> pd.DataFrame:
        """How each `term` of each `column` multiplies the odds of default, other columns staying as they are."""
        rows: list[tuple[str, str, float]] = []
        for position, column in enumerate(self.terms.columns):
            if cases := _cases(column):
                ratios = np.exp(self._effect(position, pd.Series(list(cases.values()))))
                rows += [(column.column, term, ratio) for term, ratio in zip(cases, ratios, strict=True)]
        return pd.DataFrame(rows, columns=["column", "term", "odds_ratio"])

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"terms": self.terms.to_array(), "coefficients": self.coefficients}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        return cls(Terms.from_array(arrays["terms"]), arrays["coefficients"])

    def _effect(self, position: int, cells: pd.Series) -> np.ndarray:
        column, start = self.terms.columns[position], self.terms.starts[position]
        typical = column.median if isinstance(column, NumberTerms) else next(iter(column.levels), None)
        terms = np.zeros((column.width, len(cells) + 1))
        column.fill(cells, terms[:, 1:])
        column.fill(pd.Series([typical]), terms[:, :1])
        return self.coefficients[start : start + column.width] @ (terms[:, 1:] - terms[:, :1])


def _cases(column: CategoryTerms | NumberTerms) -> dict[str, Any]:
    """The cells worth a line in the table of odds ratios, by their description."""
    if isinstance(column, CategoryTerms):
        return {f"{level} against {column.levels[0]}": level for level in column.levels[1:]}
    against = f"against {column.median:,.6g}"
    if column.knots:
        cases = {f"{knot:,.6g} {against}": knot for knot in column.knots if knot != column.median}
    else:
        cases = {f"each {column.spread:,.6g} more": column.median + column.spread}
    return cases | ({f"blank {against}": np.nan} if column.flags_blanks else {})
