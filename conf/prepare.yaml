defaults:
  - prepare_schema
  - data: default
  - command
  - _self_

hydra:
  help:
    header: |
      Turn event logs into a partitioned dataset.

        python -m dhsl_dist.prepare data.input='logs/*.csv' data.dir=data/shop
