"""Folds, metrics, calibration, the comparison and the guards against leaks."""
