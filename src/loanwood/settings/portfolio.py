"""How the model is watched and the book projected."""

from loanwood.settings.section import Section


class Monitor(Section):
    pass


class Projection(Section):
    pass
