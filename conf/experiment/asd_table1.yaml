# @package _global_
# ASD Table 1. The Hub lacks A-OKVQA and GQA: set benchmark.root to POPE with its images.
defaults:
  - override /benchmark: pope

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      decoding: greedy,sample
      model: llava,qwen_vl
      benchmark.source: coco,aokvqa,gqa
      method: none,vcd,vdd,asd

report:
  title: ASD Table 1
  columns: {pope: [accuracy, mean_f1]}
  published:
    - where: {model.name: llava, method.name: none, benchmark.source: coco, decoding.temperature: 0}
      metrics: {accuracy: 0.8513, mean_f1: 0.8603}
    - where: {model.name: llava, method.name: vcd, benchmark.source: coco, decoding.temperature: 0}
      metrics: {accuracy: 0.8516, mean_f1: 0.8604}
    - where: {model.name: llava, method.name: vdd, benchmark.source: coco, decoding.temperature: 0}
      metrics: {accuracy: 0.8687, mean_f1: 0.8726}
    - where: {model.name: llava, method.name: asd, benchmark.source: coco, decoding.temperature: 0}
      metrics: {accuracy: 0.8801, mean_f1: 0.8787}
    - where: {model.name: llava, method.name: none, benchmark.source: aokvqa, decoding.temperature: 0}
      metrics: {accuracy: 0.7899, mean_f1: 0.8261}
    - where: {model.name: llava, method.name: vcd, benchmark.source: aokvqa, decoding.temperature: 0}
      metrics: {accuracy: 0.7892, mean_f1: 0.8258}
    - where: {model.name: llava, method.name: vdd, benchmark.source: aokvqa, decoding.temperature: 0}
      metrics: {accuracy: 0.8202, mean_f1: 0.8457}
    - where: {model.name: llava, method.name: asd, benchmark.source: aokvqa, decoding.temperature: 0}
      metrics: {accuracy: 0.851, mean_f1: 0.8565}
    - where: {model.name: llava, method.name: none, benchmark.source: gqa, decoding.temperature: 0}
      metrics: {accuracy: 0.766, mean_f1: 0.8098}
    - where: {model.name: llava, method.name: vcd, benchmark.source: gqa, decoding.temperature: 0}
      metrics: {accuracy: 0.7649, mean_f1: 0.8094}
    - where: {model.name: llava, method.name: vdd, benchmark.source: gqa, decoding.temperature: 0}
      metrics: {accuracy: 0.7999, mean_f1: 0.8304}
    - where: {model.name: llava, method.name: asd, benchmark.source: gqa, decoding.temperature: 0}
      metrics: {accuracy: 0.8349, mean_f1: 0.8398}
    - where: {model.name: qwen_vl, method.name: none, benchmark.source: coco, decoding.temperature: 0}
      metrics: {accuracy: 0.8644, mean_f1: 0.8612}
    - where: {model.name: qwen_vl, method.name: vcd, benchmark.source: coco, decoding.temperature: 0}
      metrics: {accuracy: 0.8642, mean_f1: 0.8631}
    - where: {model.name: qwen_vl, method.name: vdd, benchmark.source: coco, decoding.temperature: 0}
      metrics: {accuracy: 0.8672, mean_f1: 0.8645}
    - where: {model.name: qwen_vl, method.name: asd, benchmark.source: coco, decoding.temperature: 0}
      metrics: {accuracy: 0.8809, mean_f1: 0.8796}
    - where: {model.name: qwen_vl, method.name: none, benchmark.source: aokvqa, decoding.temperature: 0}
      metrics: {accuracy: 0.8592, mean_f1: 0.858}
    - where: {model.name: qwen_vl, method.name: vcd, benchmark.source: aokvqa, decoding.temperature: 0}
      metrics: {accuracy: 0.8564, mean_f1: 0.857}
    - where: {model.name: qwen_vl, method.name: vdd, benchmark.source: aokvqa, decoding.temperature: 0}
      metrics: {accuracy: 0.8558, mean_f1: 0.8558}
    - where: {model.name: qwen_vl, method.name: asd, benchmark.source: aokvqa, decoding.temperature: 0}
      metrics: {accuracy: 0.8729, mean_f1: 0.8729}
    - where: {model.name: qwen_vl, method.name: none, benchmark.source: gqa, decoding.temperature: 0}
      metrics: {accuracy: 0.7523, mean_f1: 0.677}
    - where: {model.name: qwen_vl, method.name: vcd, benchmark.source: gqa, decoding.temperature: 0}
      metrics: {accuracy: 0.7706, mean_f1: 0.7119}
    - where: {model.name: qwen_vl, method.name: vdd, benchmark.source: gqa, decoding.temperature: 0}
      metrics: {accuracy: 0.7588, mean_f1: 0.6894}
    - where: {model.name: qwen_vl, method.name: asd, benchmark.source: gqa, decoding.temperature: 0}
      metrics: {accuracy: 0.8377, mean_f1: 0.8221}
    - where: {model.name: llava, method.name: none, benchmark.source: coco, decoding.temperature: 1}
      metrics: {accuracy: 0.8149, mean_f1: 0.8293}
    - where: {model.name: llava, method.name: vcd, benchmark.source: coco, decoding.temperature: 1}
      metrics: {accuracy: 0.8541, mean_f1: 0.8627}
    - where: {model.name: llava, method.name: vdd, benchmark.source: coco, decoding.temperature: 1}
      metrics: {accuracy: 0.8577, mean_f1: 0.8628}
    - where: {model.name: llava, method.name: asd, benchmark.source: coco, decoding.temperature: 1}
      metrics: {accuracy: 0.8719, mean_f1: 0.8715}
    - where: {model.name: llava, method.name: none, benchmark.source: aokvqa, decoding.temperature: 1}
      metrics: {accuracy: 0.7597, mean_f1: 0.8004}
    - where: {model.name: llava, method.name: vcd, benchmark.source: aokvqa, decoding.temperature: 1}
      metrics: {accuracy: 0.7887, mean_f1: 0.8255}
    - where: {model.name: llava, method.name: vdd, benchmark.source: aokvqa, decoding.temperature: 1}
      metrics: {accuracy: 0.8102, mean_f1: 0.8373}
    - where: {model.name: llava, method.name: asd, benchmark.source: aokvqa, decoding.temperature: 1}
      metrics: {accuracy: 0.8463, mean_f1: 0.8534}
    - where: {model.name: llava, method.name: none, benchmark.source: gqa, decoding.temperature: 1}
      metrics: {accuracy: 0.7371, mean_f1: 0.7848}
    - where: {model.name: llava, method.name: vcd, benchmark.source: gqa, decoding.temperature: 1}
      metrics: {accuracy: 0.7653, mean_f1: 0.8097}
    - where: {model.name: llava, method.name: vdd, benchmark.source: gqa, decoding.temperature: 1}
      metrics: {accuracy: 0.7941, mean_f1: 0.8245}
    - where: {model.name: llava, method.name: asd, benchmark.source: gqa, decoding.temperature: 1}
      metrics: {accuracy: 0.8319, mean_f1: 0.8389}
    - where: {model.name: qwen_vl, method.name: none, benchmark.source: coco, decoding.temperature: 1}
      metrics: {accuracy: 0.8416, mean_f1: 0.8359}
    - where: {model.name: qwen_vl, method.name: vcd, benchmark.source: coco, decoding.temperature: 1}
      metrics: {accuracy: 0.8647, mean_f1: 0.8624}
    - where: {model.name: qwen_vl, method.name: vdd, benchmark.source: coco, decoding.temperature: 1}
      metrics: {accuracy: 0.861, mean_f1: 0.8578}
    - where: {model.name: qwen_vl, method.name: asd, benchmark.source: coco, decoding.temperature: 1}
      metrics: {accuracy: 0.8703, mean_f1: 0.8686}
    - where: {model.name: qwen_vl, method.name: none, benchmark.source: aokvqa, decoding.temperature: 1}
      metrics: {accuracy: 0.8301, mean_f1: 0.8279}
    - where: {model.name: qwen_vl, method.name: vcd, benchmark.source: aokvqa, decoding.temperature: 1}
      metrics: {accuracy: 0.8552, mean_f1: 0.856}
    - where: {model.name: qwen_vl, method.name: vdd, benchmark.source: aokvqa, decoding.temperature: 1}
      metrics: {accuracy: 0.8496, mean_f1: 0.8499}
    - where: {model.name: qwen_vl, method.name: asd, benchmark.source: aokvqa, decoding.temperature: 1}
      metrics: {accuracy: 0.8569, mean_f1: 0.8552}
    - where: {model.name: qwen_vl, method.name: none, benchmark.source: gqa, decoding.temperature: 1}
      metrics: {accuracy: 0.7454, mean_f1: 0.6712}
    - where: {model.name: qwen_vl, method.name: vcd, benchmark.source: gqa, decoding.temperature: 1}
      metrics: {accuracy: 0.7742, mean_f1: 0.7183}
    - where: {model.name: qwen_vl, method.name: vdd, benchmark.source: gqa, decoding.temperature: 1}
      metrics: {accuracy: 0.7571, mean_f1: 0.6868}
    - where: {model.name: qwen_vl, method.name: asd, benchmark.source: gqa, decoding.temperature: 1}
      metrics: {accuracy: 0.8284, mean_f1: 0.8077}
