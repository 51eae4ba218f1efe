max_new_tokens: ${benchmark.max_new_tokens}
temperature: 0.0  # above 0, it samples
top_k: null
top_p: 1.0
