"""Single-view classifiers: the default, and those of the stepwise paper and its comparators."""
