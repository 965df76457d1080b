defaults:
  - schema

zero_stage: 0
