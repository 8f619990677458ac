import numpy as np

from loanwood.evaluation.comparison import compare_models
from loanwood.evaluation.segments import fit_segments


def test_a_segment_keeps_its_own_model_only_if_large_and_better(simulate, prepare):
    table, random = simulate(5100)[0], np.random.default_rng(1)
    table["asset"] = np.repeat(["car", "home", "boat"], [4400, 600, 100])
    home = table["asset"] == "home"
    table.loc[home, "bad"] = (random.random(600) < 1 / (1 + np.exp(1 - 2 * table["noise"][home]))).astype(int)
    loans, settings = prepare(table, "logistic", {"segment": "Asset", "register": "any"})
    segments = fit_segments(loans, compare_models(loans, settings), settings)
    verdicts = segments.table.set_index("segment")
    assert segments.column == "asset"
    assert verdicts.at["boat", "verdict"].startswith("too small")
    assert verdicts.at["home", "own_auc"] > verdicts.at["home", "common_auc"] + 0.2
    assert "home" in segments.fitted
    assert set(segments.fitted) == set(verdicts.index[verdicts["own_model"]])


def test_segments_that_behave_alike_share_the_common_model(simulate, prepare):
    loans, settings = prepare(simulate(1800)[0], "logistic", {"segment": "region", "register": "any"})
    segments = fit_segments(loans, compare_models(loans, settings), settings)
    assert segments.fitted == {}
    assert set(segments.table["verdict"]) == {"no better than the common model"}
