"""Measure tokenizers, check them against the study's limits, and choose among them.

The checks together are called the gate. The anchor is the study's first language, with which the
others are compared. docs/results.md defines every metric, and docs/metrics.md every check.
"""
