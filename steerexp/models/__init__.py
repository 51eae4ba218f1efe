"""One small adapter for each model family: prompt, encode media, find blocks, apply the head."""
