"""What each model records about how it was made."""

import hashlib
import json
import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import loanwood
from loanwood.data.extract import Extract
from loanwood.data.loans import Loans
from loanwood.evaluation.metrics import METRICS
from loanwood.evaluation.results import POLICIES, Comparison
from loanwood.settings import Settings

_LIBRARIES = ("numpy", "numba", "pandas", "scikit-learn", "mlflow", "prefect", "great-expectations")
# These change where or when a model is made, or what is done with it, but never the model.
_OPERATIONAL = {"source", "promotion", "dask_scheduler", "schedule", "monitor", "projection"}


def fingerprint(extract: Extract, settings: Settings) -> str:
    """Equal for two runs that would make the same model."""
    made_from = [extract.digest, extract.month, settings.model_dump(exclude=_OPERATIONAL), _code_digest()]
    return hashlib.sha256(json.dumps(made_from, sort_keys=True).encode()).hexdigest()


def describe_loans(extract: Extract, loans: Loans) -> dict[str, Any]:
    return {
        "source": extract.source,
        "simulated": extract.simulated,
        "month": extract.month,
        "loans": len(loans),
        "defaults": int(loans.defaulted.sum()),
        "label": loans.label,
        "left_out": loans.left_out,
        "columns": loans.schema.kinds,
        "notices": _notices(extract, loans),
    }


def describe_comparison(extract: Extract, loans: Loans, comparison: Comparison) -> dict[str, Any]:
    """The figures that `run` and `compare` print, as JSON values."""
    board = comparison.leaderboard[[*METRICS, *(f"{metric}_sd" for metric in METRICS)]].to_dict("index")
    later = comparison.out_of_time
    return describe_loans(extract, loans) | {
        "models": {key: figures for key, figures in board.items() if key not in POLICIES},
        "policies": {key: board[key] for key in POLICIES},
        "out_of_time": None if later is None else later[list(METRICS)].to_dict("index"),
        "notes": comparison.notes,
        "failures": comparison.failures,
        "winner": comparison.winner,
        "why": comparison.why,
        "notices": [*_notices(extract, loans), *comparison.notices],
    }


def provenance(
    extract: Extract, loans: Loans, comparison: Comparison, settings: Settings, tape_only: bool
) -> dict[str, Any]:
    return describe_comparison(extract, loans, comparison) | {
        "extract": extract.digest,
        "extract_name": settings.name,
        "inputs": {name: "number" if values.dtype.kind == "f" else "category" for name, values in loans.inputs.items()},
        "tape_only": tape_only,
        "horizon_months": loans.horizon_months,
        "last_observed": None if loans.months is None else str(loans.months.max()),
        "settings": settings.model_dump(mode="json", exclude={"dask_scheduler"}),
        "seed": settings.seed,
        "versions": {"loanwood": f"{loanwood.__version__}+{_code_digest()[:12]}", "python": platform.python_version()}
        | {library: version(library) for library in _LIBRARIES},
    }


def _notices(extract: Extract, loans: Loans) -> list[str]:
    restated = f"The source has restated these months since the last extract: {', '.join(extract.restated)}."
    return [*loans.notices, restated] if extract.restated else list(loans.notices)


@cache
def _code_digest() -> str:
    """Identifies the code that reads, labels and fits, since a version number does not change with every commit."""
    root = Path(loanwood.__file__).parent
    digest = hashlib.sha256()
    for package in ("data", "evaluation", "models", "scorer", "trees"):
        for path in sorted((root / package).rglob("*")):
            if path.suffix in (".py", ".sql"):
                digest.update(path.read_text(encoding="utf-8").encode())
    return digest.hexdigest()
