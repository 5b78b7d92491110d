# MetaDelta as published (Chen et al. 2021). ResNet-34 stands in for its ResNet-152, whose
# weights we could not get.
time_budget: 7200
decoder: {name: mct}
validation:
  decoder: {name: prototypes}
ensembles: [vote, stacker, best]
workers:
  resnet50: &worker
    encoder: resnet50.a1_in1k
    levels:
      - [{scale: 1}]
    whitening_images: 0
    training:
      stages: null
      classes: 32
      images: 2
      accumulate: 32
      learning_rate: 1e-4
      head_learning_rate: 1e-4
      clip: 1
      augmentation: {shift: 0, zoom: 0, flip: false}
      min_batches: 20
      max_batches: 200000
      patience: null
  mobilenet: {<<: *worker, encoder: mobilenetv2_100.ra_in1k}
  wide_resnet50: {<<: *worker, encoder: wide_resnet50_2.racm_in1k}
  resnet34: {<<: *worker, encoder: resnet34.a1_in1k}
