defaults:
  - evaluate_schema
  - command
  - _self_

hydra:
  help:
    header: |
      Report a finished run's metrics beside the baselines'.

        python -m dhsl_dist.evaluate run.dir=runs/shop
        python -m dhsl_dist.evaluate run.dir=runs/shop test=next_week.csv
