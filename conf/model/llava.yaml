defaults:
  - override /benchmark@_global_.benchmark: pope

name: llava
adapter: steerexp.models.chat.Llava
modalities: [image]
path: llava-hf/llava-1.5-7b-hf
revision: null
dtype: float16
device: auto
max_memory: null

# The original protocol, on which the papers' scores rest. The checkpoint's own processor crops
# and has no system prompt: for that, set pad_to_square=false and template=null.
pad_to_square: true
template: "A chat between a curious user and an artificial intelligence assistant. \
  The assistant gives helpful, detailed, and polite answers to the user's questions. \
  USER: {media}\n{question} ASSISTANT:"
