# HallusionBench: its 951 yes/no questions on figures, without the 178 that have no image.
_target_: steerexp.benchmarks.hallusionbench.HallusionBench
name: hallusionbench
root: null  # a folder with HallusionBench.json and hallusion_bench/; null: the Hub
path: null  # a table with the same columns instead
hub: lmms-lab-encoder/HallusionBench
split: image
prompt: "{question}"
limit: null  # a seeded draw of this many sets: a figure, its edited copies and all their questions
max_new_tokens: 128
judge:
  model: null  # any chat model, as the authors' is retired; null: send nothing, and report no official/ figures
  base_url: null  # any OpenAI-compatible endpoint; null: OpenAI
  api_key_env: OPENAI_API_KEY  # the name of the variable that holds the key, never the key
  official_prompt: null  # a text file with the authors' instruction, up to the question; null: our own wording
  system: null  # a system message
  temperature: 0  # left out for a model that rejects it
  max_tokens: 16  # raised for a model that thinks first
  attempts: 5  # for an unreadable verdict, each 0.5 hotter than the last
  retries: 5  # for a rate limit, a time-out or a server error
  timeout: 120  # seconds
  concurrency: 4
cache_dir: ${cache_dir}
