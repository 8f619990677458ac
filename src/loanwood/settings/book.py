"""Where the loans come from, and how a monthly history defines default."""

from loanwood.settings.section import Section


class Source(Section):
    url_env: str | None = None
    loans: str | None = None
    history: str | None = None
    tape: str | None = None
    sheet: str | None = None


class History(Section):
    month: str = "month"
