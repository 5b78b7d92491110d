# Adapted Deep Embeddings (Scott, Ridgeway and Mozer 2018), its best method: an embedding learnt
# with the histogram loss, and adapted with it to each task's support set.
decoder: {name: ridge}
workers:
  embedding:
    encoder: conv4
    pretrained: false
    levels:
      - [{size: 28}]
    training:
      objective: histogram
      stages: null
      rotation: 0
      images: 4
      learning_rate: 1e-3
      augmentation: null
      rounds: 10
      patience: 3
    adaptation:
      always: true
      objective: histogram
      layers: all
      stages: null
      steps: 100
      learning_rate: 1e-3
      augmentation: null
      min_shots: 2
      patience: 10
