# RePOPE: POPE's COCO questions with corrected labels. It also scores saved POPE answers.
_target_: steerexp.benchmarks.repope.RePope
name: repope
root: null  # the authors' repository, or any root that benchmark=pope takes; null: the Hub's POPE
path: null  # one question file instead
images: null  # the folder of photos; null: val2014 or images under root
annotations: null  # the folder of coco_repope_<kind>.json; null: under root, else downloaded once
hub: lmms-lab-encoder/POPE
split: test
kinds: [random, popular, adversarial]
ask_dropped: true  # POPE's questions that RePOPE dropped are never scored; false: nor asked
prompt: "{question}\nAnswer the question using a single word or phrase."
limit: null  # a seeded draw of this many photos, with all their questions
max_new_tokens: 16
cache_dir: ${cache_dir}
