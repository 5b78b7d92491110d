"""Combining the workers, and choosing the combination on validation tasks."""

from .combine import Ensemble
from .selection import choose_ensemble
from .significance import is_clear_gain, predict_tasks, task_accuracies

__all__ = ["Ensemble", "choose_ensemble", "is_clear_gain", "predict_tasks", "task_accuracies"]
