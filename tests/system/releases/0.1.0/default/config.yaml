data:
  input: events.csv
  dir: null
  target: buy
  columns:
    user: null
    item: null
    behavior: null
    time: null
    rating: null
  split:
    kind: random
    valid: null
    test: 0.1
    valid_from: null
    test_from: null
  encoding: utf-8
  separator: null
  quote: '"'
  backslash_escapes: null
  header: null
  time_format: null
  missing:
  - NA
  - N/A
  - n/a
  - '#N/A'
  - <NA>
  - 'NULL'
  - 'null'
  - \N
  - 'NaN'
  - 'nan'
  - None
  rename: {}
  keep: []
  min_rating: null
  min_user_interactions: 1
  min_item_interactions: 1
  user_attributes:
    input: null
    id: null
    first_id: null
    columns: []
  item_attributes:
    input: null
    id: null
    first_id: null
    columns: []
  download:
    source: null
    files: {}
    cache: null
  scheduler: null
  workers: null
  block_bytes: 25165824
  partition_rows: 2097152
  hash_salt: 0
model:
  encoder:
    width: 8
    layers: 1
    user_hops:
    - 1.0
    - 2.0
    - 2.0
    - 2.0
    item_hops:
    - 1.0
    - 2.0
    - 2.0
    normalization: symmetric
    activation: none
    residual: 0.25
    behavior_weight: 0.3
    cosine: true
  spectral:
    rounds: 2
    degree_power: 0.25
    whiten: true
  views:
    edge_rate: 0.05
    feature_rate: 0.02
    hide_batch: true
  recommendation:
    loss: softmax
    batch_share: 0.3
    negatives: 1024
    positive_weight: 0.5
    temperature: 0.1
    popularity: 0.7
    target_weight: 3.0
  contrast:
    beta: 0.05
    temperature: 0.2
    momentum: 0.9
    anchors: 16
    bank: 32
  curriculum:
    scoring: cosine
    pacing: log
    full_at: 40
  serve_target: true
  head: true
  table_lr: 0.02
  dense_lr: 0.0003
train:
  steps: 6
  precision: fp32
deepspeed:
  zero_stage: 0
evaluation:
  ks:
  - 10
  - 20
  final_users: 20000
  every: 3
  metric: ndcg@20
  patience: 3
  users: 3000
checkpoint:
  every: 50
  keep: 1
run:
  dir: default
  timeout: 600.0
  stop_file: null
  profile: false
  check_memory: true
seed: 0
