# The paper's ablation, step 4 of 4 (Both): adds the curriculum, which makes it `model=paper`.
defaults:
  - paper
