# The paper's ablation, step 2 of 4 (H): adds the gated dual hypergraph convolution.
defaults:
  - paper
  - _self_

contrast: {beta: 0}
