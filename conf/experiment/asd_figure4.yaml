# @package _global_
# ASD Figure 4. Its text also gives -2.71 points at lambda_pos 0.5, but not for which lambda_neg.
defaults:
  - override /model: llava
  - override /benchmark: pope
  - override /method: asd

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      schedule.lambda_pos: 0,0.1,0.2,0.3,0.4,0.5
      schedule.lambda_neg: 0,0.1,0.2,0.3,0.4,0.5

report:
  title: ASD Figure 4
  columns: {pope: [accuracy]}
  published:
    - where: {model.name: llava, method.name: asd, benchmark.source: coco, schedule.lambda_pos: 0.2, schedule.lambda_neg: 0.4}
      metrics: {accuracy: 0.8801, baseline/accuracy: 0.8513}
