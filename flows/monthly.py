"""The monthly flow: extract, check, monitor, compare, refit, register, promote, report, project."""

from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from prefect import flow
from prefect.runtime import deployment, flow_run
from prefect.states import Completed

from loanwood.data.extract import Extract
from loanwood.settings import Settings
from loanwood.tasks import monthly as tasks
from loanwood.tasks.checking import Checked
from loanwood.tasks.lock import locked
from loanwood.tasks.portfolio import project_book, watch_champion
from loanwood.tasks.registry import TAPE_SUFFIX
from loanwood.tasks.store import Store, open_store
from loanwood.workspace import Workspace


@flow(name="loanwood", persist_result=False)
def monthly(
    workspace: str = ".",
    month: str | None = None,
    schedule_zone: str | None = None,
    file: str | None = None,
    flags: dict[str, Any] | None = None,
) -> Any:
    """Take the loans to a registered model. If the champion breached its limits, the run ends in the state "Breach".

    Args:
        workspace: The folder that holds loanwood.toml.
        month: The month to process, as YYYY-MM. Default: the latest in the source.
        schedule_zone: Set by a schedule, to its time zone. The run then takes the month before its scheduled date.
        file: A file of loans to use in place of the source in loanwood.toml.
        flags: Settings to lay over those of loanwood.toml.
    """
    folder = Workspace.at(workspace)
    if schedule_zone and not month:
        month = month_before(flow_run.scheduled_start_time, schedule_zone)
    with locked(folder):
        settings = tasks.read_settings(folder, file, flags, example=deployment.id is None)
        extract = tasks.extract_loans(settings, folder, month)
        checked = tasks.check_loans(extract, settings, folder)
        watched = watch_champion(extract, settings, folder) if extract.is_book else None
        store = open_store(folder)
        summary = _train(settings.name, extract, checked, settings, store)
        if extract.is_book and settings.source.tape:
            for_tapes = tasks.limit_to_tape(extract, checked, settings)
            summary["tape_model"] = _train(settings.name + TAPE_SUFFIX, extract, for_tapes, settings, store)
        summary |= {"monitor": watched, "projection": project_book(extract, settings, folder)}
    if watched and watched["breaches"]:
        return Completed(name="Breach", message=" ".join(watched["breaches"]), data=summary)
    return summary


def _train(name: str, extract: Extract, checked: Checked, settings: Settings, store: Store) -> dict[str, Any]:
    earlier = tasks.find_earlier_version(store, name, extract, settings)
    if earlier and earlier.finished:
        return tasks.summarise(store, name, earlier.version, repeated=True)
    comparison = tasks.compare(checked.loans, settings)
    model = tasks.refit_winner(name, extract, checked, comparison, settings)
    version = earlier.version if earlier else tasks.register(store, model, comparison, extract, settings)
    model = replace(model, version=version)
    tasks.promote(store, model, checked.loans, comparison, settings)
    tasks.write_report(store, model, checked.loans, comparison, settings)
    return tasks.summarise(store, name, version, repeated=False)


def month_before(scheduled: datetime, zone: str) -> str:
    """The last month that had ended by the scheduled time, on the schedule's own clock."""
    return f"{scheduled.astimezone(ZoneInfo(zone)).date().replace(day=1) - timedelta(days=1):%Y-%m}"
