# @package _global_
# Our best setting for SmolVLM's captions. docs/results.md has its scores and how it was chosen.
defaults:
  - override /benchmark: chair
  - override /model: smolvlm
  - override /method: steer

schedule:
  lambda: 0.03
  positions: generated
decoding:
  max_new_tokens: 96
calibration:
  estimator: mention
  samples: 4
  limit: 128
  max_new_tokens: 96
