"""The Prefect tasks of the monthly flow."""

from dataclasses import replace
from typing import Any

from prefect import get_run_logger
from prefect.artifacts import create_table_artifact

from loanwood.data.extract import Extract
from loanwood.data.loans import Loans
from loanwood.data.prepare import prepare_loans
from loanwood.errors import CheckFailed, InputError
from loanwood.evaluation.comparison import compare_models
from loanwood.evaluation.refit import refit
from loanwood.evaluation.results import HEADLINE_METRICS, Comparison
from loanwood.evaluation.segments import fit_segments
from loanwood.models.candidates import FORESTS
from loanwood.portfolio.drift import freeze_baseline
from loanwood.scorer.model import Model
from loanwood.settings import Settings
from loanwood.tasks import promotion, registration
from loanwood.tasks.checking import Checked, check_extract
from loanwood.tasks.cluster import spread_over
from loanwood.tasks.configuration import load_settings
from loanwood.tasks.extract import extract
from loanwood.tasks.prefect_task import step
from loanwood.tasks.provenance import fingerprint, provenance
from loanwood.tasks.registry import load_version
from loanwood.tasks.report import report_run
from loanwood.tasks.store import CHAMPION, Store
from loanwood.workspace import Workspace


@step
def read_settings(workspace: Workspace, file: str | None, flags: dict[str, Any] | None, example: bool) -> Settings:
    settings = load_settings(workspace, workspace.root / file if file else None, flags, example)
    if settings.models.winner_from == "forest" and not set(FORESTS) & set(settings.models.compare):
        raise InputError(
            'Only a forest is registered, and none is compared. Add rf to the models, or set [models] register = "any".'
        )
    return settings


@step
def extract_loans(settings: Settings, workspace: Workspace, month: str | None) -> Extract:
    extracted = extract(settings, workspace, month)
    restated = ", ".join(extracted.restated) or "none"
    get_run_logger().info(
        "Extract %s: %d months read; restated: %s", extracted.digest, len(extracted.fetched), restated
    )
    return extracted


@step
def check_loans(extracted: Extract, settings: Settings, workspace: Workspace) -> Checked:
    return check_extract(extracted, settings, workspace)


@step
def limit_to_tape(extracted: Extract, checked: Checked, settings: Settings) -> Checked:
    return replace(checked, loans=prepare_loans(extracted, settings, tape_only=True))


@step
def find_earlier_version(
    store: Store, name: str, extracted: Extract, settings: Settings
) -> registration.Earlier | None:
    return registration.earlier_version(store, name, fingerprint(extracted, settings))


@step
def compare(loans: Loans, settings: Settings) -> Comparison:
    with spread_over(settings.dask_scheduler) as spread:
        comparison = compare_models(loans, settings, spread)
    board = comparison.leaderboard[HEADLINE_METRICS].round(4).rename_axis("model").reset_index()
    create_table_artifact(board.to_dict("records"), key="leaderboard", description=comparison.why)
    if comparison.winner is None:
        failures = [f"{key} failed: {reason}" for key, reason in comparison.failures.items()]
        raise CheckFailed("\n".join([comparison.why, *failures, "Nothing was registered."]))
    return comparison


@step
def refit_winner(name: str, extracted: Extract, checked: Checked, comparison: Comparison, settings: Settings) -> Model:
    assert comparison.winner
    loans = checked.loans
    made = provenance(extracted, loans, comparison, settings, tape_only=name != settings.name)
    with spread_over(settings.models.segment and settings.dask_scheduler) as spread:
        segments = fit_segments(loans, comparison, settings, spread)
    return Model(
        schema=loans.schema,
        fitted=refit(loans, comparison.winner, settings),
        segment_column=segments.column,
        segments=segments.fitted,
        baseline=freeze_baseline(loans, comparison.held_out[comparison.winner]),
        twin=comparison.twin if extracted.is_book else None,
        provenance=made | {"checks": list(checked.verdicts["check"]), "segments": segments.table.to_dict("records")},
        name=name,
    )


@step
def register(store: Store, model: Model, comparison: Comparison, extracted: Extract, settings: Settings) -> int:
    return registration.register(store, model, comparison, fingerprint(extracted, settings))


@step
def promote(store: Store, model: Model, loans: Loans, comparison: Comparison, settings: Settings) -> None:
    promotion.decide(store, model, loans, comparison, settings)


@step
def write_report(store: Store, model: Model, loans: Loans, comparison: Comparison, settings: Settings) -> None:
    report_run(store, model, loans, comparison, settings)


@step
def summarise(store: Store, name: str, version: int, repeated: bool) -> dict[str, Any]:
    registration.mark_finished(store, name, version)
    model = load_version(store, name, version)
    champion = store.versions(name).champion
    report = store.workspace.reports(name) / str(version) / "index.html"
    return model.provenance | {
        "registered": {
            "name": name,
            "version": version,
            "model": model.fitted.key,
            "alias": CHAMPION if champion == version else None,
            "champion": champion,
            "reason": promotion.recorded_reason(store, name, version),
            "repeated": repeated,
        },
        "report": report.relative_to(store.workspace.root).as_posix() if report.exists() else None,
    }
