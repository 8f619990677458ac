from sklearn.utils.estimator_checks import parametrize_with_checks

from loanwood import C5Classifier, CartClassifier, RandomForestClassifier


def expected_failures(estimator):
    if isinstance(estimator, RandomForestClassifier) and estimator.bootstrap:
        return {"check_sample_weight_equivalence_on_dense_data": "bootstraps differ, as in scikit-learn's forest"}
    return {}


@parametrize_with_checks(
    [RandomForestClassifier(10), RandomForestClassifier(5, bootstrap=False), CartClassifier(), C5Classifier(3)],
    expected_failed_checks=expected_failures,
)
def test_scikit_learn_check(estimator, check):
    check(estimator)
