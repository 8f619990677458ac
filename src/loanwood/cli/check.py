"""`loanwood check`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich import box
from rich.table import Table
from typer import Option

from loanwood.cli.leaderboard import print_loans
from loanwood.cli.output import JsonFlag, out, print_json
from loanwood.cli.training_flags import TrainingFlags, with_training_flags
from loanwood.errors import CheckFailed

if TYPE_CHECKING:
    from loanwood.data.loans import Loans


@with_training_flags
def check(
    flags: TrainingFlags,
    export: Annotated[Path | None, Option(metavar="OUT.csv", help="Write the table that models would see.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Read, type, label and check the loans, and show how each column was read."""
    settings = flags.settings()

    from loanwood.data.writing import check_output
    from loanwood.evaluation.leaks import check_columns
    from loanwood.tasks.checking import check_extract
    from loanwood.tasks.extract import extract
    from loanwood.tasks.lock import locked
    from loanwood.tasks.provenance import describe_loans

    if export:
        sources = (settings.source.loans, settings.source.history, settings.source.tape)
        files = sources[2:] if settings.source.in_database else sources
        check_output(export, *(flags.folder.root / file for file in files if file))
    with locked(flags.folder):
        extracted = extract(settings, flags.folder, flags.month)
        checked = check_extract(extracted, settings, flags.folder)
    loans = checked.loans
    found = describe_loans(extracted, loans)
    if not as_json:
        print_loans(found)
        _print_columns(loans)
    try:
        check_columns(loans, settings)
    except CheckFailed as leak:
        leak.found = found
        raise
    if export:
        _export(loans, export)
    if as_json:
        print_json(found | {"checks": checked.verdicts.to_dict("records")})
    else:
        out.print(f"All {len(checked.verdicts)} checks passed, and no column looks like a leak.", style="green")
        out.print(f"Data Docs: {flags.folder.checks(settings.name)}")


def _print_columns(loans: "Loans") -> None:
    table = Table("column", "read as", "", box=box.SIMPLE_HEAD, pad_edge=False)
    for column in loans.schema.columns:
        table.add_row(column.name, column.kind, column.note, style="dim" if column.kind == "ignored" else "")
    out.print(table, soft_wrap=False)


def _export(loans: "Loans", path: Path) -> None:
    import pandas as pd

    from loanwood.data.writing import write_table

    months = None if loans.months is None else loans.months.astype("str")
    outcome = pd.Series(loans.defaulted.astype(int), name="defaulted")
    inputs = loans.inputs.rename(columns={outcome.name: f"{outcome.name} (input)"})
    write_table([pd.concat([loans.ids, months, inputs, outcome], axis=1)], path)
