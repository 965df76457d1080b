# evaluation.*, checkpoint.*, run.* and seed have their defaults in dhsl_dist/training/config.py.
defaults:
  - train_schema
  - data: default
  - model: default
  - train: default
  - deepspeed: zero0
  - command
  - _self_

run:
  stop_file: ${oc.env:DHSL_STOP_FILE,null}

hydra:
  help:
    header: |
      Prepare an event log, train DHSL-Cu on it and export the model. The same command again resumes.

        torchrun --nproc_per_node=8 -m dhsl_dist.train data.input=events.csv run.dir=runs/shop

      Presets:
      $APP_CONFIG_GROUPS
