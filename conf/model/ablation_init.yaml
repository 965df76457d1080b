# The paper's ablation, step 1 of 4 (Init): the initial features, with no convolution or contrast.
defaults:
  - ablation_h
  - _self_

encoder: {layers: 0}
