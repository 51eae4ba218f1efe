# AMBER's discriminative task: 14,216 yes/no questions on existence, attributes and relations.
_target_: steerexp.benchmarks.amber.Amber
name: amber
root: null  # the authors' repository, with the photos in image/; null: the Hub's photos
path: null  # one of their query files instead of query_all.json
images: null  # the folder of photos; null: image or images under root
annotations: null  # a copy of their data/ folder; null: under root, else downloaded once
hub: Kyunnilee/amber_g
split: train
prompt: "{question}\nAnswer the question using a single word or phrase."
limit: null  # a seeded draw of this many photos, with all their questions
max_new_tokens: 16
cache_dir: ${cache_dir}
