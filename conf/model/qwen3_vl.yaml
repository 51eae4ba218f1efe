defaults:
  - override /benchmark@_global_.benchmark: pope

name: qwen3_vl
adapter: steerexp.models.qwen3_vl.Qwen3VL
modalities: [image]
path: Qwen/Qwen3-VL-8B-Instruct
revision: null
dtype: bfloat16
device: auto
max_memory: null
processor:
  max_pixels: 1310720  # 1,280 tokens of 32 x 32 pixels; the checkpoint itself allows 16,384
