defaults:
  - override /benchmark@_global_.benchmark: mmau

name: audio_flamingo3
adapter: steerexp.models.chat.AudioFlamingo3
modalities: [audio]
path: nvidia/audio-flamingo-3-hf
revision: null
dtype: bfloat16
device: auto
max_memory: null
