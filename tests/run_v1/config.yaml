task: evaluate
model:
  name: smolvlm
  adapter: steerexp.models.chat.SmolVLM
  modalities:
  - image
  path: HuggingFaceTB/SmolVLM-256M-Instruct
  revision: null
  allow_pickle: false
  dtype: float32
  device: auto
  max_memory: null
  processor:
    do_image_splitting: false
  template: null
  pad_to_square: false
  language: null
  strengths:
    alpha: 1.0
    lambda_pos: 0.02
    lambda_neg: 0.02
method:
  name: avs
  vector: null
  _target_: steerexp.steering.methods.AdaptiveVectorSteering
schedule:
  lambda: 0.05
  beta: 0.5
  lambda_pos: 0.02
  lambda_neg: 0.02
  layers: all
  increase: default
  positions: all
benchmark:
  name: demo
  root: null
  path: null
  limit: 1
  max_new_tokens: 4
  cut_long_audio: false
  cache_dir: cache
  prompt: '{question} Answer yes or no.'
  _target_: steerexp.benchmarks.demo.Demo
decoding:
  max_new_tokens: 4
  temperature: 0.0
  top_k: null
  top_p: 1.0
calibration:
  root: null
  path: null
  hub: null
  embedded: false
  split: train
  synonyms: null
  limit: 1000
  seed: 0
  prompt: null
  max_new_tokens: null
  samples: 0
  estimator: sentence
engine:
  batch_size: null
  memory_gb: null
probe:
  tokens: 22000
  test_tokens: 2000
  train_tokens:
  - 200
  - 2000
  - 20000
tune:
  pushes:
  - 0.125
  - 0.25
  - 0.5
  - 1.0
  - 2.0
  layers:
  - all
  - default
  estimators:
  - sentence
  - mention
  first_round: 8
report:
  runs: []
  max_recall_loss: 0.02
  examples: 8
  title: null
  columns: {}
  divisions: []
  published: []
wandb:
  enabled: false
  project: steerexp
  entity: null
  group: null
  tags: []
  max_rows: 1000
  upload_media: false
baseline: true
control: false
seed: 0
predictions: null
output_dir: run
cache_dir: cache
format_version: 1
versions:
  python: 3.11.7
  steerexp: 0.1.0
  torch: 2.13.0+cpu
  transformers: 5.27.1
  accelerate: 1.16.0
  pillow: 13.0.0
  soundfile: 0.14.0
  soxr: 1.2.0
environment:
  device: cpu
  batch_size: 32
  preprocessor: Idefics3ImageProcessorPil
  weights: a3ff6072666b21ff6066f050cb679e42
  vector: null
