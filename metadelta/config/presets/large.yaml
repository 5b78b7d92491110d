# DINOv2-B beside the default's encoders, for GPUs or long budgets.
extends: default
time_budget: 7200
workers:
  dinov2_base:
    encoder: vit_base_patch14_dinov2.lvd142m
    weight: 1.8
    blocks: {final: 0.4, token.8: 0.2, centre.11: 0.2, centre.8: 0.1, spread.5: 0.1}
    levels:
      - [{size: 126}]
      - [{size: 168}]
      - [{size: 224}]
    gpu_levels:
      - [{size: 224}, {size: 280}]
      - [{size: 224}, {size: 280}, {size: 168}, {size: 336}]
    training: {stages: 2, learning_rate: 1e-5}
  resnet: null
  mobilenet:
    training: {max_batches: 0}  # Its share is too small here to be worth the time.
