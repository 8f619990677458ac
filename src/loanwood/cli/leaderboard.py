"""Prints what a comparison found."""

from typing import Any

from rich import box
from rich.table import Table

from loanwood.cli.output import out


def print_loans(found: dict[str, Any]) -> None:
    simulated = "SIMULATED loans. " if found["simulated"] else ""
    month = f", to {found['month']}" if found["month"] else ""
    rate = found["defaults"] / found["loans"]
    out.print(f"{simulated}{found['source']}{month}", style="bold")
    rows = "observations of loans" if found["month"] else "loans"
    out.print(f"{found['loans']:,} {rows}, {found['defaults']:,} defaults ({rate:.1%}). {found['label']}")
    for reason, count in found["left_out"].items():
        out.print(f"Left out: {count:,}, {reason}")
    for notice in found["notices"]:
        out.print(notice, style="yellow")


def print_leaderboard(found: dict[str, Any]) -> None:
    later = found["out_of_time"]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column("model", no_wrap=True)
    rates = {"recall": "recall", "specificity": "specif.", "accuracy": "accur."} | ({} if later else {"f1": "F1"})
    for heading in ("cost", "AUC", *(["later"] if later else []), *rates.values(), "Brier"):
        table.add_column(heading, justify="right")
    for key, figures in (found["models"] | found["policies"]).items():
        is_model = key in found["models"]
        table.add_row(
            f"{key} *" if key == found["winner"] else key if is_model else key.replace("_", " "),
            f"{figures['cost']:.3f} ±{figures['cost_sd']:.3f}",
            f"{figures['auc']:.3f} ±{figures['auc_sd']:.3f}" if is_model else "",
            *([f"{later[key]['auc']:.3f}" if is_model and key in later else ""] if later else []),
            *(f"{figures[metric]:.3f}" for metric in rates),
            f"{figures['brier']:.3f}" if is_model else "",
            style="bold green" if key == found["winner"] else "" if is_model else "dim",
        )
    out.print(table, soft_wrap=False)
    out.print("Means ± spread over ten folds. Cost is per loan; lower is better.", style="dim")
    if later:
        out.print("Later is the AUC on the latest loans, of models that saw only earlier ones.", style="dim")
    for key, note in found["notes"].items():
        out.print(f"{key}: {note}", style="dim")
    for key, reason in found["failures"].items():
        out.print(f"{key} failed: {reason}", style="red")
    out.print(found["why"])
