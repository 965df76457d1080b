data:
  input: events.csv
  dir: null
  target: null
  columns:
    user: null
    item: null
    behavior: null
    time: null
    rating: null
  split:
    kind: time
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
  rename:
    view: look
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
    input: items.csv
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
    - 0.0
    - 1.0
    item_hops:
    - 0.0
    - 1.0
    normalization: mean
    activation: tanh
    residual: 0.0
    behavior_weight: 1.0
    cosine: false
  spectral:
    rounds: 6
    degree_power: 0.0
    whiten: false
  views:
    edge_rate: 0.1
    feature_rate: 0.1
    hide_batch: false
  recommendation:
    loss: two_ended
    batch_share: 0.3
    negatives: 1
    positive_weight: 0.5
    temperature: 0.1
    popularity: 0.0
    target_weight: 1.0
  contrast:
    beta: 0.5
    temperature: 1.0
    momentum: 0.9
    anchors: 16
    bank: 32
  curriculum:
    scoring: cosine
    pacing: linear
    full_at: null
  serve_target: false
  head: false
  table_lr: 0.01
  dense_lr: 0.001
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
  metric: auroc
  patience: 3
  users: 3000
checkpoint:
  every: 50
  keep: 1
run:
  dir: paper
  timeout: 600.0
  stop_file: null
  profile: false
  check_memory: true
seed: 0
