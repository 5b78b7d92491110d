extends: resnet50_prototypes.yaml
workers:
  peer: {encoder: convnext_tiny.fb_in22k}
