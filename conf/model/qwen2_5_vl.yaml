defaults:
  - override /benchmark@_global_.benchmark: pope

name: qwen2_5_vl
adapter: steerexp.models.qwen2_5_vl.Qwen25VL
modalities: [image]
path: Qwen/Qwen2.5-VL-7B-Instruct
revision: null
dtype: bfloat16
device: auto
max_memory: null
processor:
  max_pixels: 1003520  # 1,280 tokens of 28 x 28 pixels; the checkpoint itself allows 16,384
