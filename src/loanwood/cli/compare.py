"""`loanwood compare`."""

from loanwood.cli.leaderboard import print_leaderboard, print_loans
from loanwood.cli.output import JsonFlag, print_json
from loanwood.cli.training_flags import TrainingFlags, with_training_flags


@with_training_flags
def compare(flags: TrainingFlags, as_json: JsonFlag = False) -> None:
    """Rank the models on ten folds, and register nothing."""
    settings = flags.settings()

    from loanwood.data.prepare import prepare_loans
    from loanwood.evaluation.comparison import compare_models
    from loanwood.tasks.cluster import spread_over
    from loanwood.tasks.extract import extract
    from loanwood.tasks.lock import locked
    from loanwood.tasks.provenance import describe_comparison

    with locked(flags.folder):
        extracted = extract(settings, flags.folder, flags.month)
    loans = prepare_loans(extracted, settings)
    with spread_over(settings.dask_scheduler) as spread:
        found = describe_comparison(extracted, loans, compare_models(loans, settings, spread))
    if as_json:
        print_json(found)
    else:
        print_loans(found)
        print_leaderboard(found)
