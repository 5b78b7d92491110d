# One small encoder, for laptops.
extends: default
time_budget: 300
workers:
  dinov2: null
  convnext: null
  resnet: null
  mobilenet:
    levels:
      - [{size: 128}]
    training: {max_batches: 0}
    adaptation: {steps: 0}
challengers:
  tuned: null
