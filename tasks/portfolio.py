"""The Prefect tasks that select, monitor and project. Each leaves its answer in Prefect as an artifact."""

from collections.abc import Callable
from typing import Any

from prefect import get_run_logger
from prefect.artifacts import create_table_artifact

from loanwood.data.extract import Extract
from loanwood.errors import LoanwoodError
from loanwood.settings import Settings
from loanwood.tasks import monitoring, projection, selection
from loanwood.tasks.prefect_task import step
from loanwood.tasks.published import Published
from loanwood.tasks.registry import load_version
from loanwood.tasks.store import open_store
from loanwood.workspace import Workspace


@step
def select_pool(
    workspace: Workspace, tape: str, limits: str, output: str, pool: str | None, model: str | None
) -> dict[str, Any]:
    root = workspace.root
    held = root / pool if pool else None
    return _shown(
        "pool", selection.select(root / tape, root / limits, root / output, pool=held, model=model, workspace=root)
    )


@step
def monitor_model(workspace: Workspace, file: str | None, model: str | None, month: str | None) -> dict[str, Any]:
    root = workspace.root
    return _shown(
        "monitor", monitoring.monitor(root / file if file else None, model=model, month=month, workspace=root)
    )


@step
def project_source(workspace: Workspace, month: str | None) -> dict[str, Any]:
    return _shown("projection", projection.project(month=month, workspace=workspace.root))


@step
def watch_champion(extracted: Extract, settings: Settings, workspace: Workspace) -> dict[str, Any] | None:
    """For the monthly run. None where there is no champion yet."""
    store = open_store(workspace)
    champion = settings.name in store.names() and store.versions(settings.name).champion
    if not champion:
        return None
    return _unless_refused(
        "monitor",
        lambda: monitoring.monitor_extract(
            load_version(store, settings.name, champion), extracted, settings, workspace
        ),
    )


@step
def project_book(extracted: Extract, settings: Settings, workspace: Workspace) -> dict[str, Any] | None:
    """For the monthly run. None for a plain table."""
    if not extracted.is_book:
        return None
    return _unless_refused("projection", lambda: projection.project_extract(extracted, settings, workspace))


def _unless_refused(key: str, publish: Callable[[], Published]) -> dict[str, Any]:
    """Neither may keep a new model from being trained, which is often the very mend."""
    try:
        return _shown(key, publish())
    except LoanwoodError as error:
        get_run_logger().warning("The %s was skipped. %s", key, error.redacted())
        return {"skipped": error.redacted(), "breaches": []}


def _shown(key: str, published: Published) -> dict[str, Any]:
    page, breaches = published.page, published.summary.get("breaches", [])
    for breach in breaches:
        get_run_logger().error("Breach: %s", breach)
    findings = [page.answer, *(f"BREACH: {breach}" for breach in breaches), *page.remarks, published.summary["report"]]
    create_table_artifact([{"finding": finding} for finding in findings], key=key, description=page.kind)
    return published.summary
