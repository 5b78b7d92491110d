# The last rung of the ten-sample MNIST article, for 'metadelta fit': a pretrained ResNet-18, tuned
# on 1,024 distorted copies and a tenth as many images from a conditional GAN.
workers:
  resnet:
    encoder: resnet18.a1_in1k
    levels:
      - [{size: 64}]
    adaptation:
      always: true
      objective: classes
      layers: all
      stages: null
      steps: 150
      learning_rate: 3e-4
      grown: 1024
      generated: 0.1
      augmentation: {degrees: 10, shear: 0.05, perspective: 0.15, elastic: 0.04, flip: false}
