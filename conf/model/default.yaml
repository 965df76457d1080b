# DHSL-Cu set up for recommendation quality. Each setting is explained in its config class, which
# dhsl_dist/model/config.py names.
defaults:
  - schema

encoder:
  width: 128
  layers: 1
  user_hops: null
  item_hops: null
  normalization: symmetric
  activation: none
  residual: 0.25
  behavior_weight: 0.3
  cosine: true
spectral: {rounds: 2, degree_power: 0.25, whiten: true}
views: {edge_rate: 0.05, feature_rate: 0.02, hide_batch: true}
recommendation:
  loss: softmax
  batch_share: 0.3
  negatives: 1024
  temperature: 0.1
  popularity: 0.7
  target_weight: 3
contrast: {beta: 0.05, temperature: 0.2, momentum: 0.9, anchors: 256, bank: 2048}
curriculum: {scoring: cosine, pacing: log, full_at: 40}
serve_target: true
head: true
final_fit: 0.5
table_lr: 0.02
dense_lr: 0.0003
