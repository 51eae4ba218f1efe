defaults:
  - _self_
  - benchmark: demo  # each model overrides this with a benchmark of its modality
  - model: smolvlm
  - method: avs
  - schedule: default
  - decoding: greedy
  - report: default
  - wandb: default
  - experiment: null
  - override hydra/sweeper: tune
  - override hydra/help: steerexp
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

task: evaluate  # or calibrate, score, probe, influence, tune, report, export
baseline: true  # the unsteered model answers too, in the same pass
control: false  # and so does the method along a random direction of the same norm
seed: 0  # of sampling, noise and the control; -m seed=0,1,2 repeats one test
predictions: null  # the file that task=score reads
output_dir: null  # by default under outputs/, named by the run's content
cache_dir: ${user_cache_dir:}  # stored responses, calibrations and downloaded data

benchmark:  # for every benchmark, a user's own too
  seed: 0  # which media benchmark.limit draws, and which of them are held out

# What asd and steer learn their direction from. With no source named: the demo's photos on the
# demo, the training split under a COCO benchmark.root, and otherwise COCO from the Hub.
# Media that are being tested are always left out.
calibration:
  root: null  # COCO's layout, or a folder of media with a label file
  path: null  # a label file: each image or clip with its true objects
  hub: null  # a data set id
  speech: null  # for fitting Whisper: a folder of speech
  sounds: null  # and a folder of other sounds
  embedded: false  # the demo's few photos
  positive: null  # or a table of examples to steer towards: image or audio, prompt, answer
  negative: null  # and one of those to steer away from
  split: train
  synonyms: ${oc.select:benchmark.synonyms,null}
  limit: 1000
  seed: 0
  prompt: null  # "Please describe the image in detail.", or "the audio"
  max_new_tokens: null  # 256, or 64 on the embedded photos
  samples: 0  # sampled descriptions of each medium, besides the greedy one
  estimator: sentence  # the paper's; or mention, or your own class as module.Class

fit:  # method=fitted, on the calibration data
  objectives: null  # [descriptions, presence, guard], or [transcription] on Whisper; or your own
  epochs: 3  # it keeps the one with the lowest held-out loss
  rate: null  # null: the objectives' own
  batch_size: 4  # images or clips
  held_out: 0.1  # the share of the media on which it stops and chooses λ
  lambdas: [0.5, 1.0, 1.5, 2.0]
  keep_unclear: false  # true: keep a λ that costs less than not steering, even if not clearly
  prefer_shipped: false  # true: a run fits only if no vector is shipped for the weights

probe:  # task=probe, on the calibration data; the sizes are the ASD paper's
  tokens: 22000  # half of them hallucinated, where there are that many
  test_tokens: 2000
  train_tokens: [200, 2000, 20000]

tune:  # task=tune tries every combination of these
  pushes: [0.0625, 0.125, 0.25, 0.5, 1.0]  # λ|v|/|h| summed over layers; α for vcd, vdd and aad
  layers: [all, default]
  estimators: [sentence, mention]
  first_round: 8  # images or clips; each round doubles them and halves the candidates

export:  # task=export, with the model, method and schedule of a run
  format: file  # for steerexp.apply and method=exported; or checkpoint, or gguf for llama.cpp
  measure: false  # true: answer the benchmark first, and record the result with the setting

engine:  # speed and memory; null suits the device
  batch_size: null
  memory_gb: null
  attention_backend: auto  # cuda: Triton kernels; cpu: plain PyTorch, on any device
  compile: false  # true: torch.compile the decode step, which takes minutes at first
  cuda_graphs: false  # true: replay the decode step on a GPU, where it can be captured

hydra:  # a run writes its own files, so Hydra writes none
  output_subdir: null
  run:
    dir: .
  sweep:  # only for a launcher's logs
    dir: outputs/launch-${now:%Y%m%d-%H%M%S}
    subdir: .
