"""Tells a lender or securitisation manager which loans will default."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Imported on first use, so that the command line starts at once and a notebook pays only for what it calls.
_PUBLIC = {
    "RandomForestClassifier": "models.forest",
    "CostSensitiveForestClassifier": "models.cost_sensitive_forest",
    "C5Classifier": "models.c5",
    "CartClassifier": "models.cart",
    "read_table": "data.table",
    "compare": "evaluation.api",
    "load_model": "tasks.registry",
    "model_report": "tasks.report",
    "select": "tasks.selection",
    "monitor": "tasks.monitoring",
    "project": "tasks.projection",
    "ForestStudy": "report.forest_study",
    "LoanwoodError": "errors",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'loanwood' has no attribute {name!r}")
    return getattr(import_module(f"loanwood.{_PUBLIC[name]}"), name)


def __dir__() -> list[str]:
    return __all__
