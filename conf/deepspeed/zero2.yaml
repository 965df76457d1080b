defaults:
  - schema

zero_stage: 2
