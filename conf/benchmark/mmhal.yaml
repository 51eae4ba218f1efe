# MMHal-Bench: 96 open questions, rated from 0 to 6 by a judge.
_target_: steerexp.benchmarks.mmhal.MmHal
name: mmhal
root: null  # a folder with response_template.json and images/; null: the Hub
path: null  # a table with the same columns instead
hub: Shengcao1006/MMHal-Bench
prompt: "{question}"
limit: null  # a seeded draw of this many photos
max_new_tokens: 512
judge:
  model: null  # any chat model, as the authors' is retired; null: send nothing, and only export the answers
  base_url: null  # any OpenAI-compatible endpoint; null: OpenAI
  api_key_env: OPENAI_API_KEY  # the name of the variable that holds the key, never the key
  official_prompt: null  # the authors' eval_gpt4.py, or a text file with its prompt; null: our own wording
  system: null  # a system message
  temperature: 0  # left out for a model that rejects it
  max_tokens: 1024  # raised for a model that thinks first
  attempts: 5  # for an unreadable verdict, each 0.5 hotter than the last
  retries: 5  # for a rate limit, a time-out or a server error
  timeout: 120  # seconds
  concurrency: 4
cache_dir: ${cache_dir}
