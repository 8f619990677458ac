"""The forest against its peers: fit, thread scaling, peak memory, prediction and AUC, on five shapes of table.

Every library grows the same number of full-depth trees on 80% of the rows, with the square root of the columns per
split, and is timed from the user's table. By default the three slower peers run only on the two small shapes; --full
runs everything, with three seeds, and takes about half an hour.
"""

import argparse
import math
import multiprocessing
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
TREES = {"german": 500, "taiwan": 100, "150000x10": 40, "15000x1138": 30, "1500000x20": 4}
OURS, INTELEX, SKLEARN = "loanwood", "scikit-learn-intelex", "scikit-learn"
LIBRARIES = (OURS, INTELEX, SKLEARN, "lightgbm", "xgboost")


def load(shape):
    if shape == "german":
        loans = pd.read_csv(DATA / "german.csv")
        defaulted = loans.pop("class").eq("bad").to_numpy()
        return loans.astype(dict.fromkeys(loans.select_dtypes(exclude="number"), "category")), defaulted
    if shape == "taiwan":
        loans = pd.read_excel(DATA / "taiwan.xls", header=1, index_col="ID", engine="calamine")
        defaulted = loans.pop("default payment next month").eq(1).to_numpy()
        return np.ascontiguousarray(loans, np.float32), defaulted
    rows, columns = map(int, shape.split("x"))
    random = np.random.default_rng(0)
    x = random.standard_normal((rows, columns), np.float32)
    slopes = random.normal(0, 0.45, min(columns, 30))
    risk = x[:, : len(slopes)] @ slopes + 0.6 * x[:, 0] * x[:, 1] + (x[:, 2] > 1) - 2.5
    x[:, 3::4] = np.exp(x[:, 3::4])  # amounts
    x[:, 4::4] = np.floor(np.maximum(x[:, 4::4] + 1, 0) * 2)  # counts
    return x, random.logistic(size=rows) < risk


def build(library, trees, table, threads, seed):
    """The library's forest, set to grow what scikit-learn's defaults grow."""
    rows, columns = table.shape
    per_split, common = math.isqrt(columns), {"n_estimators": trees, "n_jobs": threads, "random_state": seed}
    boosters = {"subsample": 0.632, "reg_lambda": 1e-6, "min_child_weight": 1e-3, **common}
    if library == "lightgbm":
        from lightgbm import LGBMClassifier

        leaves = {"num_leaves": min(rows // 4, 131_072), "min_child_samples": 1, "histogram_pool_size": 1024}
        share = per_split / columns
        return LGBMClassifier(
            boosting_type="rf", verbose=-1, subsample_freq=1, feature_fraction_bynode=share, **leaves, **boosters
        )
    if library == "xgboost":
        from xgboost import XGBRFClassifier

        cache = {"max_cached_hist_node": 250_000 // columns}  # about a gigabyte of histograms, as for LightGBM
        return XGBRFClassifier(
            max_depth=0, **cache, colsample_bynode=per_split / columns, enable_categorical=True, **boosters
        )
    if library == OURS:
        from loanwood import RandomForestClassifier
    elif library == INTELEX:
        from sklearnex.ensemble import RandomForestClassifier
    else:
        from sklearn.ensemble import RandomForestClassifier
    return RandomForestClassifier(max_features=per_split, **common)


def seconds(action, patience=1.0):
    """The best of as many runs as start within the patience."""
    times = []
    while sum(times) < patience and len(times) < 200:
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return min(times)


def with_peak_memory(action):
    """The action's seconds, and the most megabytes that it added to the process."""
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        while not done.wait(0.002):
            sizes.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    began = time.perf_counter()
    action()
    took = time.perf_counter() - began
    done.set()
    watcher.join()
    return took, (max(*sizes, process.memory_info().rss) - sizes[0]) / 1e6


def measure(library, trees, split, seeds):
    warnings.simplefilter("ignore")
    train, test, train_defaulted, test_defaulted = split
    if isinstance(train, pd.DataFrame) and library in (INTELEX, SKLEARN):
        # These take no categories. They get the levels' numbers, and the time for that is not counted.
        train, test = (table.apply(lambda c: c.cat.codes if c.dtype == "category" else c) for table in (train, test))
    build(library, 2, train[:200], 1, 0).fit(train[:200], train_defaulted[:200]).predict_proba(test[:1])
    figures, aucs = {}, []
    for threads in (1, 2):
        with threadpool_limits(threads):
            model = build(library, trees, train, threads, threads - 1)
            fit = lambda model=model: model.fit(train, train_defaulted)  # noqa: E731
            if threads == 1:
                took, figures["memory"] = with_peak_memory(fit)
                figures["fit 1"] = took if took > 2 else min(took, seconds(fit))
                figures["one loan"] = seconds(lambda model=model: model.predict_proba(test[:1]), 0.3)
            else:
                figures["fit 2"] = seconds(fit)
            figures[f"predict {threads}"] = seconds(lambda model=model: model.predict_proba(test), 0.3)
            aucs.append(roc_auc_score(test_defaulted, model.predict_proba(test)[:, 1]))
    for seed in range(2, seeds):
        model = build(library, trees, train, 2, seed).fit(train, train_defaulted)
        aucs.append(roc_auc_score(test_defaulted, model.predict_proba(test)[:, 1]))
    return figures | {"auc": np.mean(aucs)}


def ratios(figures):
    """One shape's row, from a frame of libraries by figures."""
    ours, peers = figures.loc[OURS], figures.drop(OURS)
    best, reference = peers.min() / ours, SKLEARN if SKLEARN in peers.index else peers.index[0]
    return {
        "fastest peer": peers["fit 1"].idxmin(),
        "fit, 1 thread": f"{best['fit 1']:.1f}x",
        "fit, 2 threads": f"{best['fit 2']:.1f}x",
        "2 threads over 1": f"{ours['fit 1'] / ours['fit 2']:.2f}x",
        "batch, 1 thread": f"{best['predict 1']:.1f}x",
        "batch, 2 threads": f"{best['predict 2']:.1f}x",
        "one loan": f"{peers.loc[reference, 'one loan'] / ours['one loan']:.0f}x {reference}",
        "peak MB (leanest peer)": f"{ours['memory']:.0f} ({peers['memory'].min():.0f})",
        "AUC": f"{ours['auc']:.4f} ({reference} {peers.loc[reference, 'auc']:.4f})",
    }


def print_table(rows):
    header = list(rows[0])
    for cells in (header, ["---"] * len(header), *(row.values() for row in rows)):
        print("| " + " | ".join(map(str, cells)) + " |")
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--shapes", nargs="+", default=list(TREES), choices=TREES)
    parser.add_argument("--peers", nargs="+", choices=LIBRARIES[1:])
    options = parser.parse_args()
    summary, details, gains = [], [], []
    for shape in options.shapes:
        small = shape in ("german", "taiwan")
        if small and not DATA.is_dir():
            print(f"Skipping {shape}: it needs the public loan data in {DATA}.")
            continue
        inputs, defaulted = load(shape)
        split = train_test_split(inputs, defaulted, test_size=0.2, stratify=defaulted, random_state=0)
        measured = {}
        for library in (OURS, *(options.peers or (LIBRARIES[1:] if small or options.full else [INTELEX]))):
            # A process each, so that no library inherits another's memory or threads.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                measured[library] = pool.submit(
                    measure, library, TREES[shape], split, 3 if options.full else 2
                ).result()
            details.append({"table": shape, "library": library} | {k: f"{v:.4g}" for k, v in measured[library].items()})
        figures = pd.DataFrame(measured).T
        summary.append({"table": shape, "trees": TREES[shape]} | ratios(figures))
        gains.append((figures.drop(OURS).min() / figures.loc[OURS])[["fit 1", "fit 2"]])
    print("Seconds, on 1 and 2 threads, and megabytes:\n")
    print_table(details)
    print("How many times faster than the fastest peer at each task:\n")
    print_table(summary)
    one, two = np.exp(np.log(gains).mean(axis=0))
    print(f"Fit, geometric mean: {one:.1f}x on one thread, {two:.1f}x on two.")


if __name__ == "__main__":
    main()
