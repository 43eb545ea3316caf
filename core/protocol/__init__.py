"""Rows, groups, folds, arms, fits, scores, nulls and gates: written once, used by every read."""
