# AMBER's generative task: objects that descriptions of 1,004 photos invent or cover.
_target_: steerexp.benchmarks.amber_generative.AmberGenerative
name: amber_generative
root: null  # the authors' repository, with the photos in image/; null: the Hub's photos
path: null  # one of their query files instead of query_all.json
images: null  # the folder of photos; null: image or images under root
annotations: null  # a copy of their data/ folder; null: under root, else downloaded once
hub: Kyunnilee/amber_g
split: train
prompt: "{question}"
limit: null  # a seeded draw of this many photos
max_new_tokens: 512
cache_dir: ${cache_dir}
