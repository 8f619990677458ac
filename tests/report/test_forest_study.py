import numpy as np
import pandas as pd
import pytest

from loanwood import RandomForestClassifier
from loanwood.report.forest_study import ForestStudy

CLASSIC = {"n_estimators": 400, "max_features": 14, "min_samples_split": 7, "voting": "hard"}


@pytest.fixture(scope="module")
def german(shared):
    loans = pd.read_csv(shared / "data/german.csv").drop(columns="own_telephone")
    return loans, loans.pop("class") == "bad"


@pytest.mark.parametrize("seed", range(3))
def test_the_classic_study_is_within_rs_bands(german, seed):
    study = ForestStudy.of(RandomForestClassifier(**CLASSIC, random_state=seed), *german)
    vote, measures = study.out_of_bag(), study.measures
    assert 0.215 <= 1 - vote.accuracy <= 0.247
    assert 0.088 <= 1 - vote.specificity <= 0.118
    assert 0.485 <= 1 - vote.recall <= 0.575
    assert 90 <= measures.no_of_nodes.sum() / 400 <= 98
    assert 260 <= measures.times_a_root["checking_status"] <= 320
    assert measures.mean_min_depth["checking_status"] < 0.45
    leading = measures.accuracy_decrease_scaled.nlargest(4).index
    assert set(leading) == {"checking_status", "duration", "credit_amount", "credit_history"}
    assert study.out_of_bag(cut=1 / 6).cost < 0.62 < vote.cost


def test_both_importances_are_near_rs(shared, german):
    theirs = pd.read_csv(shared / "reference/study_importance.csv", index_col="variable")
    ours = ForestStudy.of(RandomForestClassifier(**CLASSIC, random_state=0), *german).measures.loc[theirs.index]
    np.testing.assert_allclose(ours.accuracy_decrease, theirs.accuracy_decrease_mean, atol=0.003)
    np.testing.assert_allclose(ours.gini_decrease, theirs.gini_decrease_mean, rtol=0.1, atol=0.5)


def test_it_studies_the_forest_that_the_estimator_grows(invent):
    loans = invent(200)
    estimator, defaulted = RandomForestClassifier(30, voting="hard", oob_score=True, random_state=4), loans.pop("bad")
    study = ForestStudy.of(estimator, loans, defaulted)
    assert study.out_of_bag().accuracy == pytest.approx(estimator.fit(loans, defaulted).oob_score_)
    assert study.rankings.loc["debt", ["error_increase", "gini_decrease"]].tolist() == [1, 1]
    assert (study.minimal_depths.drop(columns="mean_min_depth").sum(axis=1) == 30).all()
    assert set(study.interactions(["Debt"]).root) == {"debt"}
