"""What each model loses without each column, and one ranking fused from all the models."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from loanwood import progress
from loanwood.data.loans import Loans
from loanwood.evaluation.fitting import draw, fit
from loanwood.evaluation.folds import find_groups
from loanwood.evaluation.spreading import on_threads
from loanwood.evaluation.trials import Bench, Job, default_probability, plan
from loanwood.models.splits import deal
from loanwood.settings import Settings

MOST_COLUMNS = 30
MOST_LOANS = 8_000
"""For each refit to learn from."""

_PARTS = 3
_ENOUGH_HELD_OUT, _MOST_HELD_OUT = 2_000, 30_000


@dataclass(frozen=True)
class _Refit:
    job: Job
    without: str | None = None
    given: dict[str, Any] | None = None
    """The parameters to use; with None, they are tuned."""


@dataclass(frozen=True)
class _Result:
    refit: _Refit
    squared_errors: dict[str, float]
    parameters: dict[str, Any]


def drop_column_sensitivity(
    loans: Loans, settings: Settings, keys: Sequence[str], columns: Sequence[str]
) -> pd.DataFrame:
    """Columns by models: the relative rise in held-out squared error when the model is refitted without the column.

    The models see `columns` only. A third of the loans is held out, and on a small table each third in turn. Tuning
    is done once for each training set, with all the columns.
    """
    groups = find_groups(loans)
    narrow = replace(loans, inputs=loans.inputs[list(columns)])
    bench = Bench(narrow, groups, deal(loans.defaulted, groups, _PARTS, settings.seed), settings)
    jobs = plan(keys, range(min(_PARTS, -(-_PARTS * _ENOUGH_HELD_OUT // len(loans)))))
    rows = []
    with progress.stage("Refitting without each column", len(jobs) * (len(columns) + 2)) as advance:
        refits = []
        for tuned in on_threads(_refit, bench, [_Refit(job) for job in jobs]):
            refits += [_Refit(tuned.refit.job, column, tuned.parameters) for column in (None, *columns)]
            advance()
        for result in on_threads(_refit, bench, refits):
            without = -1 if result.refit.without is None else list(columns).index(result.refit.without)
            rows += [(without, key, result.refit.job.fold, error) for key, error in result.squared_errors.items()]
            advance()
    errors = pd.DataFrame(rows).set_index([0, 1, 2]).sort_index()[3].groupby(level=[0, 1]).sum(skipna=False).unstack()
    rise = errors.iloc[1:] / errors.iloc[0] - 1
    return pd.DataFrame(rise[list(keys)].to_numpy(), pd.Index(columns, name="column"), list(keys))


def fused_ranking(sensitivity: pd.DataFrame, gini: pd.Series) -> pd.Series:
    """Each model's sensitivities, clipped at zero and made to add up to 1, averaged with its Gini as its weight."""
    clipped = sensitivity.clip(lower=0).fillna(0)
    weights = gini[clipped.columns].clip(lower=0).fillna(0) * (clipped.sum() > 0)
    shares = (clipped / clipped.sum()).fillna(0)
    return (shares @ weights / (weights.sum() or 1)).sort_values(ascending=False, kind="stable").rename("share")


def _refit(bench: Bench, refit: _Refit) -> _Result:
    known, test = bench.split(refit.job.fold)
    test = test[:: 1 + len(test) // _MOST_HELD_OUT]
    drawn = draw(bench.loans, bench.groups, known, MOST_LOANS, bench.settings)
    training, inputs = drawn.training, bench.loans.inputs.take(test)
    training.given = refit.given or {}
    if refit.without is not None:
        training.inputs, inputs = (table.drop(columns=refit.without) for table in (training.inputs, inputs))
    errors, parameters = {}, {}
    for key in refit.job.keys:
        fitted, _ = fit(key, drawn)
        probability = default_probability(fitted, inputs, np.arange(len(test)))
        errors[key] = float(np.sum((probability - bench.loans.defaulted[test]) ** 2))
        parameters = fitted.parameters | parameters
    return _Result(refit, errors, parameters)
