# @package _global_
# ASD Figure 3: Table 2's captions, cut at each length. The paper prints no numbers for it.
defaults:
  - override /model: llava
  - override /benchmark: chair

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      method: none,vcd,vdd,asd

report:
  title: ASD Figure 3
