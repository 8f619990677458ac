"""Labelling a plain table: one row per loan, with its outcome in a column."""

from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa

from loanwood.data.loans import Loans
from loanwood.data.table import typed_column
from loanwood.data.typing import infer_schema
from loanwood.data.values import Values, parse_text
from loanwood.errors import CheckFailed, InputError
from loanwood.scorer.origin import Origin, take_rows
from loanwood.scorer.text import BLANKS, Distinct, clean, find_column, is_blank, key
from loanwood.settings import Settings

_MAX_OUTCOMES = 1000
_SYNONYMS = {"1": "true", "0": "false", "true": "1", "false": "0"}


def label_table(cells: pa.Table, settings: Settings) -> Loans:
    source = Origin.of(cells).source
    if not cells.num_rows:
        raise InputError(f"{source} is empty: it has column names but no loans. Check the export.")
    if not settings.target.column:
        raise InputError(
            "Name the column that holds each loan's outcome, and the value that means default: "
            "--target COLUMN --default-value VALUE (in the settings, [target] column and default)."
        )
    given = settings.columns
    for name in (given.id, given.borrower, *given.exclude, *given.protected, *given.trusted, *given.categories):
        if name:
            find_column(name, cells.column_names)
    target = find_column(settings.target.column, cells.column_names)
    defaulted, finished, label, left_out = _outcomes(cells, target, settings)
    if not finished.all():
        cells = take_rows(cells, np.flatnonzero(finished))

    schema = infer_schema(cells, settings)
    if not schema.inputs:
        reasons = "; ".join(f'"{column.name}": {column.note}' for column in schema.columns[:12])
        raise CheckFailed(f"{source} has no column that a model can learn from ({reasons}). Add the loans' details.")
    return Loans(
        inputs=schema.apply(cells),
        defaulted=defaulted[finished],
        schema=schema,
        ids=parse_text(cells, schema.id_column) if schema.id_column else None,
        borrowers=_borrowers(cells, schema.borrower_column) if schema.borrower_column else None,
        protected=protected_groups(cells, settings),
        label=label,
        left_out=left_out,
        notices=schema.notices,
    )


def protected_groups(cells: pa.Table, settings: Settings) -> pd.DataFrame:
    """The protected columns, as numbers or categories. Of a date, such as a birth's, only the year is kept."""
    values = Values(cells, settings.columns)
    names = [find_column(name, cells.column_names) for name in settings.columns.protected]
    groups = pd.DataFrame({name: typed_column(values, name) for name in names})
    return groups.assign(**{name: groups[name].dt.year.astype(float) for name in groups.select_dtypes("datetime")})


def _borrowers(cells: pa.Table, name: str) -> pd.Series:
    """Loans that name no borrower have nothing in common, so each gets its own."""
    borrowers = parse_text(cells, name)
    unknown = np.flatnonzero(borrowers.isna() | borrowers.str.lower().isin(BLANKS))
    borrowers.iloc[unknown] = [f"(unknown {row + 1})" for row in unknown]
    return borrowers


def _outcomes(cells: pa.Table, target: str, settings: Settings) -> tuple[np.ndarray, np.ndarray, str, dict[str, int]]:
    """Which rows defaulted, which have a known outcome, the rule in a sentence, and the counts of the other rows."""
    distinct = Distinct.of(cells[target])
    if len(distinct.values) > _MAX_OUTCOMES:
        raise InputError(
            f'The target "{target}" has {len(distinct.values):,} different values, so it is no outcome. '
            "Name the column that says whether each loan defaulted."
        )
    values = distinct.values.to_pylist()
    keys = [key(value) for value in values]
    spelling = {spelt: clean(value) for spelt, value in zip(keys[::-1], values[::-1], strict=True)}
    named = {key(value) for value in (*settings.target.default, *settings.target.good)}
    blanks = BLANKS | {key(value) for value in settings.columns.missing}
    counts: Counter[str] = Counter()
    for spelt, count in zip(keys, distinct.counts.tolist(), strict=True):
        if spelt in named or not is_blank(spelt, blanks):
            counts[spelt] += count

    shown = [spelling[spelt] for spelt, _ in counts.most_common(12)]
    listing = ", ".join(f'"{spelling[spelt]}" ({count:,})' for spelt, count in counts.most_common(12))
    holds = f'Column "{target}" holds {listing or "only blanks"}{", ..." if len(counts) > 12 else ""}.'
    # A column with many values is no outcome, and may be borrowers' details.
    quoted = shown if len(counts) > 12 else []

    def present(listed: tuple[str, ...]) -> set[str]:
        return {k if k in counts else _SYNONYMS.get(k, k) for k in map(key, listed)} & set(counts)

    default, good = present(settings.target.default), present(settings.target.good)
    if not settings.target.default:
        raise InputError(f"{holds} Say which means default, with --default-value: it is never guessed.", quoted)
    if not default:
        wanted = " or ".join(f'"{value}"' for value in settings.target.default)
        raise InputError(
            f"There are no defaults: no loan has the value {wanted}. {holds} "
            "Check --default-value, or use a table that includes defaulted loans.",
            quoted,
        )
    if default & good:
        raise InputError(f'"{spelling[min(default & good)]}" is given as both a default and a good value. Choose one.')
    if settings.target.good and not good:
        wanted = " or ".join(f'"{value}"' for value in settings.target.good)
        raise InputError(f"No loan has the good value {wanted}. {holds} Check --good-value.", quoted)
    if not good:
        good = set(counts) - default
        if len(good) > 1:
            raise InputError(
                f"{holds} Say which of them mean a good loan, with --good-value (in the settings, [target] good). "
                "Loans with any other value are then left out.",
                quoted,
            )
        if not good:
            raise InputError(f"There are no good loans. {holds} Use a table that includes both outcomes.")

    def said(chosen: set[str]) -> str:
        return " or ".join(f'"{spelling[spelt]}"' for spelt in sorted(chosen))

    left_out = {f"{target} is {said({k})}": n for k, n in counts.most_common() if k not in default | good}
    if blank := cells.num_rows - counts.total():
        left_out[f"{target} is blank"] = blank
    label = f'A loan defaulted where "{target}" is {said(default)}, and is good where it is {said(good)}.'
    defaulted = np.array([spelt in default for spelt in keys])[distinct.codes]
    return defaulted, defaulted | np.array([spelt in good for spelt in keys])[distinct.codes], label, left_out
