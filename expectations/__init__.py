"""Great Expectations suites, and their verdicts in plain words."""
