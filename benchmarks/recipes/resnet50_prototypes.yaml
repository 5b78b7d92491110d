# The peer's encoder, in float32 as the original runs it, answering an image at a time.
precision: float32
decoder: {name: prototypes}
workers:
  peer: {encoder: resnet50.a1_in1k}
