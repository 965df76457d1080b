# The paper's ablation, step 3 of 4 (M): adds the momentum target and contrast with the whole bank.
defaults:
  - paper
  - _self_

curriculum: {pacing: none}
