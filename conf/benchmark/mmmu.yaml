# MMMU: college exam questions on up to seven images each.
_target_: steerexp.benchmarks.mmmu.Mmmu
name: mmmu
root: null  # a download of the Hub's repository; null: the Hub
path: null  # one of its Parquet files, or a table with the same columns
hub: lmms-lab-encoder/MMMU
hub_config: null  # MMMU/MMMU needs a subject here
split: validation  # dev, validation or test
prompt: "{question}\n{choices}\n\nAnswer with the option's letter from the given choices directly."
open_prompt: "{question}\nAnswer the question using a single word or phrase."
first_image_only: false  # true: as in the authors' LLaVA run
limit: null  # a seeded draw of this many questions
max_new_tokens: 128
cache_dir: ${cache_dir}
