"""Combining the workers, and choosing the combination on validation tasks."""

from .combine import Ensemble
from .forms import Form, choose_form
from .selection import choose_ensemble
from .significance import is_clear_gain, predict_tasks, soft_accuracies, task_accuracies

__all__ = [
    "Ensemble",
    "Form",
    "choose_ensemble",
    "choose_form",
    "is_clear_gain",
    "predict_tasks",
    "soft_accuracies",
    "task_accuracies",
]
