"""The meta-learner processes, on this machine or on a Ray cluster."""
