# Model-labelled yes/no questions on the photos that come with scikit-image. Needs no download.
_target_: steerexp.benchmarks.demo.Demo
name: demo
prompt: "{question} Answer yes or no."
limit: null  # a seeded draw of this many photos, with all their questions
max_new_tokens: 4
cache_dir: ${cache_dir}
