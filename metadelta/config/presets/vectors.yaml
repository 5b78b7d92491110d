# Feature vectors in place of images. FewShotClassifier takes it by itself when given a matrix.
decoder: {name: gaussian_ridge}
workers:
  columns:
    encoder: standardised
