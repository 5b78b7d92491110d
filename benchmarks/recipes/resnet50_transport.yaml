# MetaDelta++, frozen: ResNet-50's last features and optimal transport.
time_budget: 100000
decoder: {name: optimal_transport}
workers:
  peer: {encoder: resnet50.a1_in1k}
plan:
  workers:
    peer: {views: [{size: 128}]}
