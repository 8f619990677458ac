import numpy as np
import pandas as pd
import pytest
from scipy.stats import beta
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

from loanwood import C5Classifier
from loanwood.errors import InputError
from loanwood.trees.c5 import pessimistic_errors


def simulated(rows=2000):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(rows, 12))).add_prefix("c")
    return table, random.logistic(size=rows) < (2 * table.c0 + 1.5 * table.c1 - 1).to_numpy()


@pytest.mark.parametrize(
    ("variant", "options"),
    [
        ("c50_t1", {"n_estimators": 1}),
        ("c50_t1_costs", {"n_estimators": 1, "error_costs": {"bad": 5}}),
        ("c50_t1_winnow", {"n_estimators": 1, "winnow": True}),
        ("c50_t1_cf10", {"n_estimators": 1, "confidence": 0.1}),
        ("c50_t1_min10", {"n_estimators": 1, "min_cases": 10}),
        ("c50_t10", {}),
        ("c50_t10_winnow", {"winnow": True}),
        ("c50_t100", {"n_estimators": 100}),
    ],
)
def test_it_matches_r_on_german_credit(shared, variant, options):
    table = pd.read_csv(shared / "data/german.csv")
    outcome = table.pop("class")
    of_r = pd.read_csv(shared / "reference/german_reference.csv", index_col=["model", "rule"]).loc[variant]
    defaulted, probability, aucs, leaves = outcome.eq("bad").to_numpy(), np.zeros(1000), [], []
    for train, test in StratifiedKFold(10, shuffle=True, random_state=0).split(table, defaulted):
        model = C5Classifier(**options, random_state=0).fit(table.iloc[train], outcome[train])
        probability[test] = model.predict_proba(table.iloc[test])[:, 0]
        aucs.append(roc_auc_score(defaulted[test], probability[test]))
        leaves.append((model.ensemble_.trees.column < 0).sum() / len(model.ensemble_.trees))
    for rule, figures in of_r.iterrows():
        refused = probability > (0.5 if rule == "native" else 1 / 6)
        # About two standard errors of a difference on 1,000 loans.
        assert np.where(defaulted, 5 * ~refused, refused).mean() < figures.mean_cost + 0.09
        if rule == "native":
            assert (refused == defaulted).mean() == pytest.approx(figures.accuracy, abs=0.035)
            assert refused[defaulted].mean() == pytest.approx(figures.default_recall, abs=0.07)
            assert np.isnan(figures.auc) or np.mean(aucs) > figures.auc - 0.025
            assert 0.5 < np.mean(leaves) / figures.leaves < 2


def test_pessimistic_errors_are_the_binomial_upper_limit():
    cases, errors = np.array([[6, 0], [1, 0], [16, 1], [50, 7], [1000, 200]], float).T
    exact = cases * beta.ppf(0.75, errors + 1, cases - errors)
    np.testing.assert_allclose(pessimistic_errors(cases, errors, 0.25), exact, rtol=0.04)


def test_boosting_beats_one_tree_and_later_trees_stay_small():
    table, defaulted = simulated(4000)
    one, many = (C5Classifier(trials).fit(table[:1000], defaulted[:1000]) for trials in (1, 20))
    single, boosted = (roc_auc_score(defaulted[1000:], m.predict_proba(table[1000:])[:, 1]) for m in (one, many))
    assert boosted > single + 0.02
    splits = np.diff(many.ensemble_.trees.starts) // 2
    assert splits.max() <= max(1.1 * splits[0], 8)


def test_boosting_stops_when_nothing_is_wrong():
    table, _ = simulated(200)
    assert len(C5Classifier(10).fit(table, table.c3 > 0).ensemble_.trees) == 1


def test_winnowing_keeps_the_drivers_and_drops_about_half_the_noise():
    table, defaulted = simulated()
    assert C5Classifier(random_state=0).fit(table, defaulted).column_usage_.all()
    used = np.array([C5Classifier(winnow=True, random_state=s).fit(table, defaulted).column_usage_ for s in range(10)])
    assert used[:, :2].all()
    assert (used[:, 2:] > 0).mean() < 0.65


def test_column_weights_steer_the_choice_of_column():
    table, defaulted = simulated()
    assert C5Classifier(1).fit(table, defaulted).ensemble_.trees.column[0] == 0
    assert C5Classifier(1, column_weights={"c1": 10}).fit(table, defaulted).ensemble_.trees.column[0] == 1
    assert C5Classifier(column_weights=[0] + [1] * 11).fit(table, defaulted).column_usage_[0] == 0


def test_usage_is_the_share_of_loans_that_meet_a_column():
    table = pd.DataFrame({"first": np.repeat([0, 0, 0, 1], 100), "second": np.tile([0, 1, 1, 1], 100), "idle": 1})
    model = C5Classifier(1).fit(table, (table["first"] == 1) & (table.second == 1))
    assert model.column_usage_.tolist() == [1, 0.25, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"error_costs": {True: 5}}, "for a single tree"),
        ({"n_estimators": 1, "error_costs": {"bad": 5}}, "must map the classes"),
        ({"column_weights": {"c_1": 2}}, 'Did you mean "c1"'),
        ({"column_weights": [1, 2]}, "each of the 12 columns"),
    ],
)
def test_mistaken_options_are_explained(options, message):
    with pytest.raises(InputError, match=message):
        C5Classifier(**options).fit(*simulated(50))


def test_weights_that_add_up_to_one_still_grow_a_tree():
    table, defaulted = simulated(1024)
    plain, weighted = (
        C5Classifier(3, random_state=0).fit(table, defaulted, w) for w in (None, np.full(1024, 1 / 1024))
    )
    np.testing.assert_array_equal(weighted.predict_proba(table), plain.predict_proba(table))
