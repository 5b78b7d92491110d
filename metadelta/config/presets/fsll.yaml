# Few-Shot Lifelong Learning as published (Mazumder et al. 2021), for 'metadelta fit' and 'add',
# except that its ResNet-18 starts from pretrained weights.
decoder: {name: prototypes}
lifelong: {}
workers:
  resnet:
    encoder: resnet18.a1_in1k
    whitening_images: 0
    levels:
      - [{size: 96}]
    training: {stages: null, learning_rate: 2e-4, schedule: one_cycle}
