# The strongest peer recipe: MetaDelta++'s decoder on a modern encoder.
extends: resnet50_transport.yaml
workers:
  peer: {encoder: convnext_tiny.fb_in22k}
