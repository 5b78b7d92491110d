"""Meta-training: the controller, its data manager, its workers and the meta-ensemble."""
