"""The settings of a run: `loanwood.toml`, with the command's flags laid over it."""

from typing import Any, Literal

from pydantic import Field

from loanwood.settings.book import History, Source
from loanwood.settings.models import Costs, Models
from loanwood.settings.portfolio import Monitor, Projection
from loanwood.settings.section import Section
from loanwood.settings.table import Columns, Target


class Settings(Section):
    name: str = "loans"
    seed: int = Field(0, ge=0, lt=2**32)
    promotion: Literal["automatic", "manual"] = "automatic"
    source: Source = Source()
    columns: Columns = Columns()
    target: Target = Target()
    history: History | None = None
    costs: Costs = Costs()
    models: Models = Models()
    monitor: Monitor = Monitor()
    projection: Projection = Projection()

    def changed(self, **changes: Any) -> "Settings":
        """A copy with some keys replaced. A dict replaces only the keys that it names within its table."""
        given = self.model_dump(exclude_unset=True)
        for key, value in changes.items():
            given[key] = (given.get(key) or {}) | value if isinstance(value, dict) else value
        return self.checked(given, "Settings")
