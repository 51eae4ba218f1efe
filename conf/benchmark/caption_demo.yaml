# Captions of ten model-labelled photos that come with scikit-image. Needs no download.
_target_: steerexp.benchmarks.caption_demo.CaptionDemo
name: caption_demo
prompt: Please describe the image in detail.
limit: null  # a seeded draw of this many photos
max_new_tokens: 64
cache_dir: ${cache_dir}
