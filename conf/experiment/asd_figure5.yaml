# @package _global_
# ASD Figure 5. The Hub lacks A-OKVQA and GQA: set benchmark.root to POPE with its images.
# The changes are those in the paper's text, which calls the last two approximate.
defaults:
  - override /model: llava
  - override /benchmark: pope
  - override /method: steer

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      benchmark.source: coco,aokvqa,gqa
      schedule.lambda: 0,0.1,0.2,0.3,0.4,0.5

report:
  title: ASD Figure 5
  columns: {pope: [accuracy]}
  published:
    - where: {model.name: llava, method.name: steer, benchmark.source: coco, schedule.lambda: 0.3}
      metrics: {difference/accuracy: 0.018}
    - where: {model.name: llava, method.name: steer, benchmark.source: aokvqa, schedule.lambda: 0.5}
      metrics: {difference/accuracy: -0.03}
    - where: {model.name: llava, method.name: steer, benchmark.source: gqa, schedule.lambda: 0.5}
      metrics: {difference/accuracy: -0.035}
