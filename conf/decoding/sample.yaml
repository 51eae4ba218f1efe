# The ASD paper's "direct sampling".
defaults:
  - greedy
  - _self_

temperature: 1.0
