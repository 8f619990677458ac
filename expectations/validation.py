"""Runs suites through Great Expectations, and turns its results into verdicts in plain words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import great_expectations as gx
import pandas as pd
from great_expectations.data_context.types.base import (
    DataContextConfig,
    InMemoryStoreBackendDefaults,
    ProgressBarsConfig,
)
from great_expectations.expectations.expectation import Expectation

from loanwood.expectations.data_docs import make_offline


@dataclass(frozen=True)
class Check:
    title: str
    """What holds when the check passes, such as "Loan ids are unique"."""
    expectation: Expectation
    failure: Callable[[pd.DataFrame], str]
    """Words a failure, given the rows that broke the expectation: which column, how many rows, and what to do."""
    offenders: Callable[[pd.DataFrame], pd.Series] | None = None
    """Gives the loan ids behind those rows."""


@dataclass(frozen=True)
class Suite:
    title: str
    frame: pd.DataFrame
    checks: Sequence[Check]


@dataclass(frozen=True)
class Verdict:
    check: str
    passed: bool
    message: str = ""
    offenders: pd.Series | None = None


def validate(suites: Sequence[Suite], docs: Path | None = None) -> list[Verdict]:
    """One verdict per check, in order. Data Docs, which quote no cell, are written to `docs` if it is given."""
    context = _context(docs)
    source = context.data_sources.add_pandas("extract")
    verdicts = []
    for suite in suites:
        frame = suite.frame.reset_index(drop=True)
        batches = source.add_dataframe_asset(suite.title).add_batch_definition_whole_dataframe("all rows")
        expectations = [
            check.expectation.copy(update={"description": check.title, "meta": {"position": position}})
            for position, check in enumerate(suite.checks)
        ]
        stored = context.suites.add(gx.ExpectationSuite(suite.title, expectations=expectations))
        definition = context.validation_definitions.add(
            gx.ValidationDefinition(name=suite.title, data=batches, suite=stored)
        )
        found = definition.run(
            batch_parameters={"dataframe": frame},
            result_format={"result_format": "BASIC", "partial_unexpected_count": 0},
        )
        passed = {result.expectation_config.meta["position"] for result in found.results if result.success}
        for position, check in enumerate(suite.checks):
            if position in passed:
                verdicts.append(Verdict(check.title, passed=True))
            else:
                verdicts.append(_failed(check, frame, batches))
    if docs:
        context.build_data_docs()
        make_offline(docs)
    return verdicts


def _failed(check: Check, frame: pd.DataFrame, batches: Any) -> Verdict:
    """Find the offending rows in a second pass, whose result is not stored: it quotes their cells."""
    batch = batches.get_batch({"dataframe": frame})
    result = batch.validate(check.expectation, result_format={"result_format": "COMPLETE"})
    positions = result.result.get("unexpected_index_list")
    rows = frame if positions is None else frame.iloc[positions]
    return Verdict(check.title, False, check.failure(rows), check.offenders(rows) if check.offenders else None)


def _context(docs: Path | None) -> "gx.data_context.AbstractDataContext":
    site = {
        "class_name": "SiteBuilder",
        "show_how_to_buttons": False,
        "store_backend": {"class_name": "TupleFilesystemStoreBackend", "base_directory": str(docs)},
        "site_index_builder": {"class_name": "DefaultSiteIndexBuilder"},
    }
    config = DataContextConfig(
        store_backend_defaults=InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        data_docs_sites={"checks": site} if docs else {},
        progress_bars=ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    return gx.get_context(project_config=config, mode="ephemeral")
