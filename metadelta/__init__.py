"""MetaDelta: the best few-shot image classifier that fits a time budget."""

__version__ = "0.1.0"
