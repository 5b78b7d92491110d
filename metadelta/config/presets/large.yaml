# DINOv2-B beside the default's encoders, for GPUs or long budgets.
extends: default
time_budget: 7200
workers:
  dinov2_base:
    encoder: vit_base_patch14_reg4_dinov2.lvd142m
    weight: 1.8
    blocks: {final: 0.2, token.8: 0.1, centre.11: 0.4, centre.8: 0.2, spread.5: 0.1}
    levels:
      - [{size: 168}]
      - [{size: 224}]
    gpu_levels:
      - [{size: 224}, {size: 280}]
      - [{size: 224}, {size: 280}, {size: 168}, {size: 336}]
    training:
      objective: cosine
      tuned_weight: 1
      stages: 4
      tokens: 40
      rotation: 0.5
      classes: 16
      learning_rate: 5e-5
      schedule: one_cycle
      smoothing: 0.1
      min_batches: 100
      max_batches: 1500
      rounds: 2
      patience: null
  dinov2: {cascade_stage: 3}
  resnet: null
