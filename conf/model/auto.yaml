# Any other transformers chat model for images or audio. It is refused unless the engine agrees
# with the model's own forward pass.
defaults:
  - override /benchmark@_global_.benchmark: demo

name: auto
adapter: steerexp.models.auto.Auto
modalities: [image, audio]
path: null  # a Hub id or a folder
revision: null
dtype: bfloat16
device: auto
max_memory: null
template: null
processor: {}
