# @package _global_
# ASD Table 4: the number of calibration photos.
defaults:
  - override /model: llava
  - override /method: asd

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      benchmark: pope,chair,mme,textvqa
      calibration.limit: 100,500,1000

report:
  title: ASD Table 4
  columns: {pope: [accuracy], chair: [chair_s], mme: [score]}
  published:
    - where: {model.name: llava, method.name: asd, benchmark.name: pope, calibration.limit: 100}
      metrics: {accuracy: 0.8772, baseline/accuracy: 0.8513}
    - where: {model.name: llava, method.name: asd, benchmark.name: pope, calibration.limit: 500}
      metrics: {accuracy: 0.8779, baseline/accuracy: 0.8513}
    - where: {model.name: llava, method.name: asd, benchmark.name: pope, calibration.limit: 1000}
      metrics: {accuracy: 0.8801, baseline/accuracy: 0.8513}
    - where: {model.name: llava, method.name: asd, benchmark.name: chair, calibration.limit: 100}
      metrics: {chair_s: 0.404, baseline/chair_s: 0.51}
    - where: {model.name: llava, method.name: asd, benchmark.name: chair, calibration.limit: 500}
      metrics: {chair_s: 0.388, baseline/chair_s: 0.51}
    - where: {model.name: llava, method.name: asd, benchmark.name: chair, calibration.limit: 1000}
      metrics: {chair_s: 0.40, baseline/chair_s: 0.51}
    - where: {model.name: llava, method.name: asd, benchmark.name: mme, calibration.limit: 100}
      metrics: {score: 1813.01, baseline/score: 1810.70}
    - where: {model.name: llava, method.name: asd, benchmark.name: mme, calibration.limit: 500}
      metrics: {score: 1821.98, baseline/score: 1810.70}
    - where: {model.name: llava, method.name: asd, benchmark.name: mme, calibration.limit: 1000}
      metrics: {score: 1832.44, baseline/score: 1810.70}
    - where: {model.name: llava, method.name: asd, benchmark.name: textvqa, calibration.limit: 100}
      metrics: {accuracy: 0.4622, baseline/accuracy: 0.4576}
    - where: {model.name: llava, method.name: asd, benchmark.name: textvqa, calibration.limit: 500}
      metrics: {accuracy: 0.4624, baseline/accuracy: 0.4576}
    - where: {model.name: llava, method.name: asd, benchmark.name: textvqa, calibration.limit: 1000}
      metrics: {accuracy: 0.464, baseline/accuracy: 0.4576}
