"""Curves, reports, plots and comparisons, computed from records of held-out predictions."""
