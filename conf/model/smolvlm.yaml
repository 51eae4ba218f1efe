defaults:
  - override /benchmark@_global_.benchmark: demo

name: smolvlm
adapter: steerexp.models.chat.SmolVLM
modalities: [image]
path: HuggingFaceTB/SmolVLM-256M-Instruct
revision: null
dtype: float32
device: auto
processor:
  do_image_splitting: false

# At ASD's and VISTA's own strengths this model writes gibberish, and at DeCo's and VTI's it
# repeats itself. These keep it fluent.
strengths:
  alpha: 1.0
  lambda_pos: 0.02
  lambda_neg: 0.02
  deco: 0.2
  vista: 0.05
  vista_gamma: 0.03
  vti: 0.2
