"""The table of models that a comparison can rank. A new one is a `learn` function, a line here, and its key in
`settings.models.MODELS`."""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name

from loanwood.models.training import Learnt, Training

FORESTS = ("rf", "cs_rf")


@dataclass(frozen=True)
class Candidate:
    title: str
    source: str
    """Its `learn` function, as `module:name` in this package. It is imported on first use, as some take a second."""
    most_rows: int
    """Beyond this it learns from a sample. A forest does so only in the folds."""
    family: str = ""
    """Members of a family learn in one job, from one `Training`, and so share its bins and forest."""
    storable: bool = True
    """False for a model that holds borrowers' rows."""

    @property
    def learn(self) -> Callable[[Training], Learnt]:
        return resolve_name(f"loanwood.models.{self.source}")


CANDIDATES = {
    "rf": Candidate("Random forest", "tuned_forest:learn", 600_000, "forest"),
    "cs_rf": Candidate("Cost-sensitive random forest", "chosen_trees:learn", 600_000, "forest"),
    "c5": Candidate("Boosted C5.0-like trees", "pruned_trees:learn_c5", 60_000, "pruned"),
    "xgboost": Candidate("XGBoost", "boosting:learn", 200_000),
    "cart": Candidate("CART", "pruned_trees:learn_cart", 60_000, "pruned"),
    "svm": Candidate("Support vector machine", "svm:learn", 40_000, storable=False),
    "logistic": Candidate("Logistic regression", "logistic:learn", 100_000),
    "knn": Candidate("Nearest neighbours", "neighbours:learn", 15_000, storable=False),
    "mlp": Candidate("Neural network", "network:learn", 40_000),
}
