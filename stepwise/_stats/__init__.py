"""Statistics over an outcome: folds, calibration, decisions, and measures with intervals."""
