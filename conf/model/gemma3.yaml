defaults:
  - override /benchmark@_global_.benchmark: pope

name: gemma3
adapter: steerexp.models.chat.Gemma3
modalities: [image]
path: google/gemma-3-4b-it
revision: null
dtype: bfloat16  # Gemma overflows float16
device: auto
max_memory: null
