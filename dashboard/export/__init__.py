"""Figures, tables and numbers as files for a paper, with no browser."""
