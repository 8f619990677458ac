"""Labels an extract and checks it, keeping the evidence in the workspace."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from loanwood.data.extract import Extract
from loanwood.data.loans import Loans
from loanwood.data.prepare import prepare_loans
from loanwood.data.writing import write_table
from loanwood.errors import CheckFailed
from loanwood.expectations.book import check_book
from loanwood.expectations.table import table_suites
from loanwood.expectations.validation import Verdict, validate
from loanwood.files import written_whole
from loanwood.progress import stage
from loanwood.settings import Settings
from loanwood.workspace import Workspace

_OFFENDERS = "offending_loans.csv"


@dataclass(frozen=True)
class Checked:
    loans: Loans
    verdicts: pd.DataFrame


def check_extract(extract: Extract, settings: Settings, workspace: Workspace) -> Checked:
    """Raises CheckFailed unless every check passes. A book's history is checked before labels are made from it."""
    folder = workspace.checks(settings.name) / (extract.month or "latest")
    with stage("Checking the loans"), written_whole(folder) as draft:
        verdicts: list[Verdict] = []
        if extract.is_book:
            verdicts += validate(check_book(extract, settings), draft / "history")
        if all(verdict.passed for verdict in verdicts):
            loans = prepare_loans(extract, settings)
            verdicts += validate(table_suites(loans, settings), draft / "loans")
        table = pd.DataFrame([(v.check, v.passed, v.message) for v in verdicts], columns=["check", "passed", "message"])
        write_table([table], draft / "verdicts.csv")
        _list_offenders(verdicts, draft / _OFFENDERS)
    if failures := [verdict.message for verdict in verdicts if not verdict.passed]:
        evidence = f"The loans concerned are listed in {folder / _OFFENDERS}." if (folder / _OFFENDERS).exists() else ""
        raise CheckFailed("\n- ".join(["The checks stopped the run.", *failures]) + f"\n{evidence}".rstrip())
    return Checked(loans, table)


def _list_offenders(verdicts: list[Verdict], path: Path) -> None:
    lists = [
        pd.DataFrame({"loan_id": verdict.offenders.drop_duplicates().astype("str"), "check": verdict.check})
        for verdict in verdicts
        if verdict.offenders is not None and len(verdict.offenders)
    ]
    if lists:
        write_table(lists, path)
