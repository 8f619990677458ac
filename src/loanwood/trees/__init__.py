"""The tree engine: binning, growing, pruning and importances."""
