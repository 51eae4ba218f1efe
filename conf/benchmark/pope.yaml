# POPE: yes/no questions on whether an object is in a photo.
_target_: steerexp.benchmarks.pope.Pope
name: pope
root: null  # the authors' repository, VCD's copy, or a COCO folder with pope/; null: the Hub
path: null  # one question file instead
images: null  # the folder of photos; null: val2014, val2017 or images under root
hub: lmms-lab-encoder/POPE
split: test
source: coco  # coco, aokvqa or gqa; the Hub has only coco
kinds: [random, popular, adversarial]
prompt: "{question}\nAnswer the question using a single word or phrase."
limit: null  # a seeded draw of this many photos, with all their questions
max_new_tokens: 16
cache_dir: ${cache_dir}
