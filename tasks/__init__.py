"""All talk with databases, MLflow and the workspace. Only the modules that define tasks import Prefect."""

from loanwood.environment import keep_quiet

keep_quiet()
