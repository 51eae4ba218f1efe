defaults:
  - override /benchmark@_global_.benchmark: mmau

name: qwen2_audio
adapter: steerexp.models.chat.Qwen2Audio
modalities: [audio]
path: Qwen/Qwen2-Audio-7B-Instruct
revision: null
dtype: bfloat16
device: auto
max_memory: null
