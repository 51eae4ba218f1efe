# AuHallQA (ICASSP 2025): paired yes/no questions on sounds, their order and their attributes.
_target_: steerexp.benchmarks.auhallqa.AuHallQA2025
name: auhallqa_2025
root: null  # where BEAF-Audio and CompA are unpacked; null: <cache_dir>/auhallqa_2025
path: null  # one question file instead of the Hub's
hub:
  existence: kuanhuggingface/Audio-Hallucination_Object-Existence_AudioCaps-ESC50-VocalSound
  order: kuanhuggingface/Audio-Hallucination_Temporal-Order_CompA-Order
  attribute: kuanhuggingface/Audio-Hallucination_Object-Attribute_CompA-Attribute
split: test
kinds: [existence, order, attribute]
prompt: "Focus on the given audio and answer the following question. {question} Answer with only yes or no."
limit: null  # a seeded draw of this many clips, with all the pairs that start on them
max_new_tokens: 10
cut_long_audio: true
cache_dir: ${cache_dir}
