"""What meta-training yields: a learner, its predictors and its saved form."""

from .learner import Learner, Predictor
from .member import Member
from .storage import load_learner, save_learner

__all__ = ["Learner", "Member", "Predictor", "load_learner", "save_learner"]
