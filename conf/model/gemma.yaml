defaults:
  - override /benchmark@_global_.benchmark: mmau

name: gemma
adapter: steerexp.models.gemma.Gemma3n
modalities: [audio, image]  # images need the `vision` extra
path: google/gemma-3n-E4B-it
revision: null
dtype: bfloat16  # Gemma overflows float16
device: auto
max_memory: null
