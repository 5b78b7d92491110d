# The same, computed as the original does it: in float32, embedding every task afresh.
extends: resnet50_transport.yaml
precision: float32
cache_megabytes: 0
