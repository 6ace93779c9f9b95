"""Teaches a model to call tools inside its text, after Toolformer (Schick et al., 2023)."""

from endstop.training.annotation import annotate
from endstop.training.dataset import Annotated, Insertion, export
from endstop.training.tuning import tune

__all__ = ["Annotated", "Insertion", "annotate", "export", "tune"]
