"""Meta-training within a time budget: the controller, its timer, data manager and workers."""
