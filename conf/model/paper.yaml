# The published network. docs/method.md lists what the paper leaves open.
defaults:
  - schema
  - /evaluation@_global_.evaluation: links

encoder:
  width: 64
  layers: 1
  user_hops: [0, 1]
  item_hops: [0, 1]
  normalization: mean
  activation: tanh
  residual: 0
  behavior_weight: 1
  cosine: false
spectral: {rounds: 6, degree_power: 0, whiten: false}
views: {edge_rate: 0.1, feature_rate: 0.1, hide_batch: false}
recommendation: {loss: two_ended, batch_share: 0.3, negatives: 1, positive_weight: 0.5}
contrast: {beta: 0.5, temperature: 1.0, momentum: 0.9, anchors: 256, bank: 2048}
curriculum: {scoring: cosine, pacing: linear, full_at: null}
serve_target: false
head: false
table_lr: 0.01
dense_lr: 0.001
