"""What `predict` writes: the CSV, the gallery and sorted folders."""
