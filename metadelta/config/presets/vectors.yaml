# Feature vectors in place of images. FewShotClassifier takes it by itself when given a matrix.
workers:
  columns:
    encoder: standardised
