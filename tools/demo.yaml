# The default's four encoders on small images, so that a laptop has time to train them all.
extends: default
time_budget: 240
tasks: 100
workers:
  dinov2:
    levels: [[{size: 84}]]
    training: &brief {min_batches: 30, max_batches: 200, rounds: 4}
  convnext:
    levels: [[{size: 64}]]
    training: *brief
  mobilenet:
    levels: [[{size: 96}]]
    training: *brief
  resnet:
    levels: [[{size: 64}]]
    training: *brief
