# MMAU test-mini: 1,000 multiple-choice questions on sound, music and speech.
_target_: steerexp.benchmarks.mmau.Mmau
name: mmau
root: null  # a folder with the question file and its audio folder; null: the Hub
files: [mmau-test-mini.json]  # the question file's names under root
path: null  # one question file instead
hub: gamma-lab-umd/MMAU-test-mini
split: test
prompt: "{question}\nSelect one option from the provided choices.\n{choices}"
limit: null  # a seeded draw of this many clips
max_new_tokens: 128
cut_long_audio: true
cache_dir: ${cache_dir}
