"""The multinomial logit of a loan's monthly move, given its state, fund, age band and the month's common shock.

Every term is a factor on the odds, so it is fitted to the counts by iterative proportional fitting. Each factor has a
prior of a few moves, which pulls a thin fund or age band towards the book.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from loanwood.portfolio.economy import Cycle, fit_cycle
from loanwood.portfolio.moves import AGE_UNKNOWN, CURRENT_STATES, DEFAULTED, LEFT, MATURED, PREPAID, months_unpaid

MISSING, ROLLING, PREPAYING, LEAVING, CURING, STAYING = range(6)
"""The kinds of move: a current loan misses a payment, one in arrears falls further behind, and so on."""
SHOCKED = 4
"""The kinds before this have a common shock."""
MONTHS_OF_HISTORY = 72
_PRIOR_MOVES = 15.0
_SWEEPS = 25


@dataclass(frozen=True)
class Transitions:
    """Destinations are the states, then LEFT, PREPAID and DEFAULTED, so those negative codes index them."""

    odds: dict[str, np.ndarray]
    """By fund: age bands by states by destinations."""
    kinds: np.ndarray
    """States by destinations."""
    by_balance: np.ndarray
    """By kind: the factor on the odds when loans are weighed by balance and not counted."""
    cycles: list[Cycle]
    defaults_seen: dict[str, float]


def fit_transitions(moves: pd.DataFrame, default_after: dict[str, int], cutoff: int) -> Transitions:
    """From `Moves.known_at(cutoff)`."""
    funds = pd.Index(list(default_after))
    limits = np.array(list(default_after.values()))
    states = CURRENT_STATES + limits.max() - 1
    moves = moves[moves["month"] >= cutoff - MONTHS_OF_HISTORY]
    fund, state, goes = funds.get_indexer(moves["fund"]), moves["state"].to_numpy(), moves["goes"].to_numpy()
    # A last payment is a payment. And to reach the fund's N is the same move as any other step further behind.
    goes = np.where(goes == MATURED, np.minimum(state, CURRENT_STATES - 1), goes)
    goes = np.where((goes == DEFAULTED) & (months_unpaid(state) == limits[fund] - 1), state.clip(2) + 1, goes)
    first = moves["month"].min()
    shape = cutoff - first, len(funds), AGE_UNKNOWN + 1, states
    cells, row = np.unique(np.ravel_multi_index((moves["month"] - first, fund, moves["band"], state), shape), False, True)
    month, fund, band, state = np.unravel_index(cells, shape)
    counts, balances = np.zeros((2, len(cells), states + 4))
    np.add.at(counts, (row, goes), moves["loans"])
    np.add.at(balances, (row, goes), moves["balance"])

    kinds = _kinds(states)
    kind = kinds[state]
    move = state[:, None] * (states + 4) + np.arange(states + 4)
    logit = _Logit(counts)
    base = logit.add(move, kinds.size, 0.5, _unseen_moves(kinds).ravel())
    of_fund = logit.add(fund[:, None] * 6 + kind, len(funds) * 6, _PRIOR_MOVES)
    of_fund_move = logit.add(fund[:, None] * kinds.size + move, len(funds) * kinds.size, 4 * _PRIOR_MOVES)
    of_band = logit.add(band[:, None] * 6 + kind, shape[2] * 6, _PRIOR_MOVES)
    of_month = logit.add(month[:, None] * 6 + np.where(kind < SHOCKED, kind, STAYING), shape[0] * 6, 1.0)
    logit.sweep(_SWEEPS, [base, of_month, of_fund, of_band, of_fund_move])
    cycles = _smooth_months(logit, of_month, kind, month)
    logit.sweep(5, [base, of_fund, of_band, of_fund_move])

    expected = logit.chances() * balances.sum(axis=1, keepdims=True)
    prior = _PRIOR_MOVES * (balances.sum() / counts.sum() or 1)
    by_balance = (np.bincount(kind.ravel(), balances.ravel(), 6) + prior) / (
        np.bincount(kind.ravel(), expected.ravel(), 6) + prior
    )
    band_factors = of_band.values.reshape(-1, 6)
    for older in range(1, AGE_UNKNOWN):
        if older not in band:
            band_factors[older] = band_factors[older - 1]
    odds, seen = {}, {}
    for index, name in enumerate(funds):
        own = base.values * of_fund_move.values.reshape(len(funds), -1)[index]
        by_kind = band_factors * of_fund.values.reshape(-1, 6)[index]
        odds[name] = own.reshape(kinds.shape) * by_kind[:, kinds]
        seen[name] = counts[fund == index][:, [DEFAULTED, CURRENT_STATES + limits[index] - 1]].sum()
    return Transitions(odds, kinds, by_balance, cycles, seen)


def _kinds(states: int) -> np.ndarray:
    """One more state than any loan is in stands among the destinations, for the largest N."""
    before, after = months_unpaid(np.arange(states))[:, None], months_unpaid(np.arange(states + 4))
    kinds = np.select([after > before, after < before], [np.where(before, ROLLING, MISSING), CURING], STAYING)
    kinds[:, DEFAULTED], kinds[:, PREPAID], kinds[:, LEFT] = kinds[:, states], PREPAYING, LEAVING
    return kinds


def _unseen_moves(kinds: np.ndarray) -> np.ndarray:
    """The odds for a state that no loan has yet been in: a current loan stays so; others roll on or cure."""
    odds = np.zeros(kinds.shape)
    for state in range(len(kinds)):
        odds[state, [state] if state < CURRENT_STATES else [CURRENT_STATES - 1, state + 1]] = 1
    return odds


@dataclass(frozen=True)
class _Factor:
    places: np.ndarray
    """For each cell and destination, which of the values applies."""
    values: np.ndarray
    observed: np.ndarray
    prior: float
    towards: np.ndarray


class _Logit:
    def __init__(self, counts: np.ndarray) -> None:
        self.counts = counts
        self.loans = counts.sum(axis=1, keepdims=True)
        self.odds = np.ones(counts.shape)

    def add(self, places: np.ndarray, size: int, prior: float, towards: np.ndarray | None = None) -> _Factor:
        observed = np.bincount(places.ravel(), self.counts.ravel(), size)
        return _Factor(places, np.ones(size), observed, prior, np.ones(size) if towards is None else towards)

    def chances(self) -> np.ndarray:
        return self.odds / self.odds.sum(axis=1, keepdims=True)

    def sweep(self, times: int, factors: list[_Factor]) -> None:
        for factor in factors * times:
            expected = np.bincount(factor.places.ravel(), (self.chances() * self.loans).ravel(), len(factor.values))
            wanted = factor.observed + factor.prior * factor.towards + 1e-9
            self.set(factor, factor.values * wanted / (expected + factor.prior * factor.values))

    def set(self, factor: _Factor, values: np.ndarray) -> None:
        self.odds *= (values / factor.values)[factor.places]
        factor.values[:] = values


def _smooth_months(logit: _Logit, of_month: _Factor, kind: np.ndarray, month: np.ndarray) -> list[Cycle]:
    """Fit a cycle to each kind's monthly factors, and put its smoothed values in their place."""
    factors = of_month.values.reshape(-1, 6)
    shocks = np.log(factors[:, :SHOCKED] / factors[:, [STAYING]])
    chances, smoothed, cycles = logit.chances(), np.ones(factors.shape), []
    for shocked in range(SHOCKED):
        chance = (chances * (kind == shocked)).sum(axis=1)
        moved = np.bincount(month, (logit.counts * (kind == shocked)).sum(axis=1), len(factors))
        expected = np.bincount(month, logit.loans[:, 0] * chance, len(factors))
        information = np.bincount(month, logit.loans[:, 0] * chance * (1 - chance), len(factors))
        # A month with few moves is weighed as its exposure deserves, not by its luck, or the level would come out high.
        luck = 1 / (1 + expected / 20)
        usual = np.exp(-luck * (shocks[:, shocked] - np.average(shocks[:, shocked], weights=expected + 1e-9)))
        information = information * usual + 1e-3
        estimate = shocks[:, shocked] + np.log(usual) + (moved - expected * usual) / information
        cycles.append(fit_cycle(estimate, 1 / information))
        smoothed[:, shocked] = np.exp(cycles[-1].smoothed)
    logit.set(of_month, smoothed.ravel())
    return cycles
