"""Scores and timings, and the files that hold them."""
