# The peer's encoder and image size, with our features and decoder.
extends: resnet50_transport.yaml
decoder: {name: self_training}
workers:
  peer:
    blocks: {final: 0.3, centre.4: 0.2, centre.3: 0.3, spread.2: 0.2}
