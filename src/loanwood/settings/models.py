"""What mistakes cost, and which models compete."""

from typing import Literal

from pydantic import Field

from loanwood.settings.section import Section, Texts


class Costs(Section):
    missed_default: float = Field(5, gt=0)
    refused_good: float = Field(1, gt=0)


class Models(Section):
    compare: Texts = ("rf", "cs_rf", "c5", "xgboost", "cart", "svm", "logistic")
    rank_by: Literal["cost", "auc", "log_loss"] = "cost"
    segment: str | None = None
