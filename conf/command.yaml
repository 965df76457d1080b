# Hydra writes nothing and configures no logging: the run folder is rank 0's alone.
defaults:
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none
  - _self_

hydra:
  run:
    dir: .
  sweep:
    dir: ${oc.env:DHSL_HYDRA_SCRATCH}
  output_subdir: null
  help:
    template: |
      ${hydra.help.header}
      Give settings as key=value. They are, with their defaults:

      $CONFIG
