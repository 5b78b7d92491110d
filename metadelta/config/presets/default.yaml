# Our best for its time. Each worker's levels run from cheap to good; the planner climbs them
# as far as the budget allows, in the order of the workers. ConvNeXt and ResNet gained nothing from
# brief tuning, so they train only where the budget is long.
time_budget: 1800
workers:
  dinov2:
    encoder: vit_small_patch14_reg4_dinov2.lvd142m
    weight: 1.2
    blocks: {final: 0.2, token.8: 0.1, centre.11: 0.4, centre.8: 0.2, spread.5: 0.1}
    levels:
      - [{size: 168}]
      - [{size: 196}]
      - [{size: 224}]
    gpu_levels:
      - [{size: 224}, {size: 280}]
      - [{size: 224}, {size: 280}, {size: 168}, {size: 336}]
    training: &tail
      objective: cosine
      tuned_weight: 1
      stages: 4
      tokens: 40
      rotation: 0.5
      classes: 16
      images: 2
      learning_rate: 1e-4
      schedule: one_cycle
      smoothing: 0.1
      min_batches: 40
      max_batches: 1500
      rounds: 2
      patience: null
  convnext:
    encoder: convnext_tiny.fb_in22k
    weight: 1.0
    cascade_stage: 2
    blocks: {final: 0.2, centre.3: 0.4, centre.2: 0.2, spread.2: 0.12, spread.1: 0.08}
    levels:
      - [{size: 128}]
      - [{size: 192}]
      - [{size: 224}]
    gpu_levels:
      - [{size: 224}, {size: 288}]
      - [{size: 224}, {size: 288}, {size: 160}]
    training: {<<: *tail, stages: 2, tokens: null, min_batches: 400}
  mobilenet:
    encoder: mobilenetv2_100.ra_in1k
    weight: 0.5
    cascade_stage: 1
    blocks: {final: 0.3, centre.4: 0.3, centre.3: 0.2, spread.3: 0.1, spread.2: 0.1}
    levels:
      - [{size: 128}]
      - [{size: 160}]
      - [{size: 192}]
    gpu_levels:
      - [{size: 192}, {size: 256}]
    training: {<<: *tail, stages: 2, tokens: null, learning_rate: 5e-4, tuned_weight: 2}
    adaptation: {steps: 10}
  resnet:
    encoder: resnet18.a1_in1k
    min_image_size: 49
    weight: 0.3
    blocks: {final: 0.3, centre.4: 0.2, centre.3: 0.3, spread.2: 0.2}
    levels:
      - [{size: 128}]
    training: {<<: *tail, stages: 2, tokens: null, learning_rate: 3e-4, min_batches: 1500}
    adaptation: {steps: 10}
  scratch:
    encoder: conv4
    pretrained: false
    max_image_size: 48
    levels:
      - [{scale: 1}]
    training:
      objective: contrastive
      stages: null
      classes: 64
      learning_rate: 3e-3
      schedule: one_cycle
      clip: 5
      augmentation: {shift: 0.08, zoom: 0.15, degrees: 12, shear: 0.15, flip: false}
      min_batches: 300
      max_batches: 5000
      patience: null
challengers:
  strokes:
    encoder: strokes
    for_drawings: true
    weight: 8
    cascade_stage: 1
    levels:
      - [{size: 32}]
    adaptation:
      steps: 100
      layers: all
      learning_rate: 1e-4
      schedule: one_cycle
      augmentation:
        {shift: 0.03, degrees: 15, shear: 0.2, perspective: 0.15, elastic: 0.04, thickness: 0.6, flip: false}
  tuned:
    encoder: resnet18.a1_in1k
    weight: 2
    levels:
      - [{size: 96}]
    adaptation:
      steps: 150
      max_shots: 9  # With more, the workers' own tails are tuned.
      layers: all
      stages: 3
      learning_rate: 3e-4
      schedule: one_cycle
      augmentation: {degrees: 10, shear: 0.1, perspective: 0.1, elastic: 0.02, flip: false}
