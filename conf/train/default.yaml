# The defaults are in dhsl_dist/training/config.py.
defaults:
  - schema
