"""MetaDelta, as the submission that ingestion runs when it is given no other."""

from metadelta.harness.interface_2022 import MyLearner, MyMetaLearner

__all__ = ["MyLearner", "MyMetaLearner"]
