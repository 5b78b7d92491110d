"""Decoding images, reading data sets and drawing tasks."""
