"""Prefect flows: the order of steps, nothing else."""

from loanwood.environment import keep_quiet

keep_quiet()
