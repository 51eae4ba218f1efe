defaults:
  - override /benchmark@_global_.benchmark: pope

name: qwen_vl
adapter: steerexp.models.qwen_vl.QwenVL
modalities: [image]
path: Qwen/Qwen-VL-Chat
revision: null
dtype: bfloat16
device: auto
max_memory: null
allow_pickle: false  # the Hub has these weights only as pickles, so they need true
template: null  # its chat format; VCD and VDD use "{media}{question} Answer:"
