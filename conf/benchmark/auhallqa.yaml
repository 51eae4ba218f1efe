# AuHallQA (Interspeech 2024): yes/no questions on whether a sound is in an AudioCaps clip.
_target_: steerexp.benchmarks.auhallqa.AuHallQA
name: auhallqa
root: null  # the clips, which are not on the Hub, as <audio_index>.wav; null: <cache_dir>/auhallqa
path: null  # one question file instead of the Hub's
hub:
  random: kuanhuggingface/AudioHallucination_AudioCaps-Random
  popular: kuanhuggingface/AudioHallucination_AudioCaps-Popular
  adversarial: kuanhuggingface/AudioHallucination_AudioCaps-Adversarial
split: test
kinds: [random, popular, adversarial]
prompt: "Focus on the given audio and answer the following question. {question} Answer with only yes or no."
limit: null  # a seeded draw of this many clips, with all their questions
max_new_tokens: 10
cut_long_audio: true
cache_dir: ${cache_dir}
