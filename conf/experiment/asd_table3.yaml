# @package _global_
# ASD Table 3. MM-Vet and LLaVA-Bench stay unscored until they are given a judge.

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: llava,qwen_vl
      benchmark: mme,mmbench,mmmu,textvqa,mmvet,llava_bench
      method: none,vcd,vdd,asd

report:
  title: ASD Table 3
  columns: {mme: [score]}
  published:
    - where: {model.name: llava, method.name: none, benchmark.name: mme}
      metrics: {score: 1810.70}
    - where: {model.name: llava, method.name: none, benchmark.name: mmbench}
      metrics: {accuracy: 0.6546}
    - where: {model.name: llava, method.name: none, benchmark.name: mmmu}
      metrics: {accuracy: 0.3544}
    - where: {model.name: llava, method.name: none, benchmark.name: textvqa}
      metrics: {accuracy: 0.4576}
    - where: {model.name: llava, method.name: none, benchmark.name: mmvet}
      metrics: {accuracy: 0.311}
    - where: {model.name: llava, method.name: none, benchmark.name: llava_bench}
      metrics: {relative_rating: 0.589}
    - where: {model.name: llava, method.name: vcd, benchmark.name: mme}
      metrics: {score: 1800.41}
    - where: {model.name: llava, method.name: vcd, benchmark.name: mmbench}
      metrics: {accuracy: 0.6469}
    - where: {model.name: llava, method.name: vcd, benchmark.name: mmmu}
      metrics: {accuracy: 0.36}
    - where: {model.name: llava, method.name: vcd, benchmark.name: textvqa}
      metrics: {accuracy: 0.4426}
    - where: {model.name: llava, method.name: vcd, benchmark.name: mmvet}
      metrics: {accuracy: 0.309}
    - where: {model.name: llava, method.name: vcd, benchmark.name: llava_bench}
      metrics: {relative_rating: 0.572}
    - where: {model.name: llava, method.name: vdd, benchmark.name: mme}
      metrics: {score: 1763.80}
    - where: {model.name: llava, method.name: vdd, benchmark.name: mmbench}
      metrics: {accuracy: 0.6375}
    - where: {model.name: llava, method.name: vdd, benchmark.name: mmmu}
      metrics: {accuracy: 0.3678}
    - where: {model.name: llava, method.name: vdd, benchmark.name: textvqa}
      metrics: {accuracy: 0.4219}
    - where: {model.name: llava, method.name: vdd, benchmark.name: mmvet}
      metrics: {accuracy: 0.323}
    - where: {model.name: llava, method.name: vdd, benchmark.name: llava_bench}
      metrics: {relative_rating: 0.621}
    - where: {model.name: llava, method.name: asd, benchmark.name: mme}
      metrics: {score: 1832.44}
    - where: {model.name: llava, method.name: asd, benchmark.name: mmbench}
      metrics: {accuracy: 0.6538}
    - where: {model.name: llava, method.name: asd, benchmark.name: mmmu}
      metrics: {accuracy: 0.3878}
    - where: {model.name: llava, method.name: asd, benchmark.name: textvqa}
      metrics: {accuracy: 0.464}
    - where: {model.name: llava, method.name: asd, benchmark.name: mmvet}
      metrics: {accuracy: 0.338}
    - where: {model.name: llava, method.name: asd, benchmark.name: llava_bench}
      metrics: {relative_rating: 0.616}
    - where: {model.name: qwen_vl, method.name: none, benchmark.name: mme}
      metrics: {score: 1839.55}
    - where: {model.name: qwen_vl, method.name: none, benchmark.name: mmbench}
      metrics: {accuracy: 0.6134}
    - where: {model.name: qwen_vl, method.name: none, benchmark.name: mmmu}
      metrics: {accuracy: 0.3356}
    - where: {model.name: qwen_vl, method.name: none, benchmark.name: textvqa}
      metrics: {accuracy: 0.6079}
    - where: {model.name: qwen_vl, method.name: none, benchmark.name: mmvet}
      metrics: {accuracy: 0.461}
    - where: {model.name: qwen_vl, method.name: none, benchmark.name: llava_bench}
      metrics: {relative_rating: 0.664}
    - where: {model.name: qwen_vl, method.name: vcd, benchmark.name: mme}
      metrics: {score: 1847.85}
    - where: {model.name: qwen_vl, method.name: vcd, benchmark.name: mmbench}
      metrics: {accuracy: 0.604}
    - where: {model.name: qwen_vl, method.name: vcd, benchmark.name: mmmu}
      metrics: {accuracy: 0.3567}
    - where: {model.name: qwen_vl, method.name: vcd, benchmark.name: textvqa}
      metrics: {accuracy: 0.5931}
    - where: {model.name: qwen_vl, method.name: vcd, benchmark.name: mmvet}
      metrics: {accuracy: 0.452}
    - where: {model.name: qwen_vl, method.name: vcd, benchmark.name: llava_bench}
      metrics: {relative_rating: 0.675}
    - where: {model.name: qwen_vl, method.name: vdd, benchmark.name: mme}
      metrics: {score: 1861.01}
    - where: {model.name: qwen_vl, method.name: vdd, benchmark.name: mmbench}
      metrics: {accuracy: 0.6297}
    - where: {model.name: qwen_vl, method.name: vdd, benchmark.name: mmmu}
      metrics: {accuracy: 0.3367}
    - where: {model.name: qwen_vl, method.name: vdd, benchmark.name: textvqa}
      metrics: {accuracy: 0.5991}
    - where: {model.name: qwen_vl, method.name: vdd, benchmark.name: mmvet}
      metrics: {accuracy: 0.414}
    - where: {model.name: qwen_vl, method.name: vdd, benchmark.name: llava_bench}
      metrics: {relative_rating: 0.652}
    - where: {model.name: qwen_vl, method.name: asd, benchmark.name: mme}
      metrics: {score: 1825.20}
    - where: {model.name: qwen_vl, method.name: asd, benchmark.name: mmbench}
      metrics: {accuracy: 0.6108}
    - where: {model.name: qwen_vl, method.name: asd, benchmark.name: mmmu}
      metrics: {accuracy: 0.3656}
    - where: {model.name: qwen_vl, method.name: asd, benchmark.name: textvqa}
      metrics: {accuracy: 0.6042}
    - where: {model.name: qwen_vl, method.name: asd, benchmark.name: mmvet}
      metrics: {accuracy: 0.466}
    - where: {model.name: qwen_vl, method.name: asd, benchmark.name: llava_bench}
      metrics: {relative_rating: 0.682}
