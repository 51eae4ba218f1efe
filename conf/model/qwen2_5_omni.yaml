defaults:
  - override /benchmark@_global_.benchmark: mmau

name: qwen2_5_omni
adapter: steerexp.models.qwen2_5_omni.Qwen25Omni
modalities: [audio, image]
path: Qwen/Qwen2.5-Omni-7B
revision: null
dtype: bfloat16
device: auto
max_memory: null
processor:
  max_pixels: 1003520  # 1,280 tokens of 28 x 28 pixels; the checkpoint itself allows 16,384
