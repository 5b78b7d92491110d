"""Submission bundles and competition bundles."""
