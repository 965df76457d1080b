defaults:
  - recommend_schema
  - command
  - _self_

hydra:
  help:
    header: |
      Write each user's best items.

        python -m dhsl_dist.recommend run.dir=runs/shop k=10 output=top10.parquet
        python -m dhsl_dist.recommend run.dir=runs/shop 'users=[17,"007"]'
