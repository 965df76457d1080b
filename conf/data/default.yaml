# Every setting and its default is in dhsl_dist/data/config.py; docs/data.md explains them.
defaults:
  - schema
