"""The estimators, and the table of candidates that the comparison ranks."""
