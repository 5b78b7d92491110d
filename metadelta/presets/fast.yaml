# Small encoders, for laptops.
extends: default
time_budget: 300
workers:
  dinov2: null
  convnext: null
  mobilenet:
    weight: 1.0
    training: {max_batches: 0}
  resnet:
    weight: 0.6
    training: {max_batches: 0}
