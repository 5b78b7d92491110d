# The usual linear probe.
extends: resnet50_transport.yaml
decoder: {name: "benchmarks.logistic:logistic_regression"}
workers:
  peer: {encoder: vit_small_patch14_dinov2.lvd142m}
