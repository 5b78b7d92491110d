# No pretrained weights, for challenges that forbid them. Each network takes part if the budget
# can give it `min_batches`, so a short run on a CPU trains only the first one or two.
workers:
  conv4:
    encoder: conv4
    pretrained: false
    blocks: {final: 0.4, centre.3: 0.2, centre.2: 0.15, spread.1: 0.15, spread.0: 0.1}
    levels:
      - [{size: 32}]
    training: &contrastive
      objective: contrastive
      stages: null
      classes: 64
      learning_rate: 3e-3
      schedule: one_cycle
      clip: 5
      augmentation: {shift: 0.08, zoom: 0.15, degrees: 12, shear: 0.15, flip: false}
      min_batches: 100
      max_batches: 5000
      patience: null
  resnet:
    encoder: resnet18_32px
    pretrained: false
    blocks: {final: 0.4, centre.3: 0.2, grid.3: 0.1, centre.2: 0.1, spread.2: 0.1, spread.1: 0.1}
    training: &deep
      <<: *contrastive
      classes: 32
      learning_rate: 1e-3
      min_batches: 400
      max_batches: 20000
  vgg:
    encoder: vgg16_32px
    pretrained: false
    blocks: {final: 0.4, centre.3: 0.2, centre.2: 0.2, spread.1: 0.2}
    training: {<<: *deep, min_batches: 1500}
  googlenet:
    encoder: googlenet_32px
    pretrained: false
    blocks: {final: 0.4, centre.2: 0.3, centre.1: 0.15, spread.1: 0.15}
    training: {<<: *deep, min_batches: 1500}
# 'metadelta fit' has only the examples to learn from.
challengers:
  conv4:
    encoder: conv4
    pretrained: false
    blocks: {final: 0.4, centre.3: 0.2, centre.2: 0.15, spread.1: 0.15, spread.0: 0.1}
    levels:
      - [{size: 32}]
    adaptation:
      steps: 400
      layers: all
      stages: null
      schedule: one_cycle
      augmentation: {degrees: 15, shear: 0.15, elastic: 0.03, flip: false}
