"""MetaDelta, as the submission that ingestion runs when it is given no other."""

from metadelta.submission.interface_2022 import MyLearner, MyMetaLearner

__all__ = ["MyLearner", "MyMetaLearner"]
