"""Great Expectations suites, and their verdicts in plain words."""

from loanwood.environment import keep_quiet

keep_quiet()
