defaults:
  - schema

zero_stage: 1
