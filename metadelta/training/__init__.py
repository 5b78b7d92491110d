"""Objectives, augmentation and the one training loop."""
