# Your own questions, asked as written.
_target_: steerexp.benchmarks.custom.Custom
name: custom
path: null  # a table: image or audio, question, and optionally answer, id, choices
root: null  # where the media are; null: beside the table
limit: null  # a seeded draw of this many images or clips, with all their questions
max_new_tokens: 64
cut_long_audio: false  # true: cut clips to the model's window instead of stopping
cache_dir: ${cache_dir}
