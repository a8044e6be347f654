"""The code that the rules run: a module for each file in `rules/`, a function for each rule."""

from tokgate.steps import analysis, corpus, pack, parts, report, text, train, trial
from tokgate.steps.step import STEPS

__all__ = ["STEPS", "analysis", "corpus", "pack", "parts", "report", "text", "train", "trial"]
