"""Combining the workers, and choosing the combination on validation tasks."""

from .combine import Ensemble
from .evidence import is_clear_gain, predict_tasks, task_accuracies
from .selection import choose_ensemble

__all__ = ["Ensemble", "choose_ensemble", "is_clear_gain", "predict_tasks", "task_accuracies"]
