# @package _global_
# ASD Table 2. The paper names neither its 500 photos nor its token limit.
defaults:
  - override /model: llava
  - override /benchmark: chair

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      method: none,vcd,vdd,asd

report:
  title: ASD Table 2
  columns: {chair: [chair_s, chair_i, recall]}
  published:
    - where: {model.name: llava, method.name: none, benchmark.name: chair}
      metrics: {chair_s: 0.51, chair_i: 0.147, recall: 0.828}
    - where: {model.name: llava, method.name: vcd, benchmark.name: chair}
      metrics: {chair_s: 0.478, chair_i: 0.141, recall: 0.827}
    - where: {model.name: llava, method.name: vdd, benchmark.name: chair}
      metrics: {chair_s: 0.502, chair_i: 0.143, recall: 0.832}
    - where: {model.name: llava, method.name: asd, benchmark.name: chair}
      metrics: {chair_s: 0.4, chair_i: 0.113, recall: 0.82}
