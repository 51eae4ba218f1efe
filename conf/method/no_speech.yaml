# Whisper writes nothing where its own probability of no speech is high. task=tune finds a threshold.
_target_: steerexp.steering.no_speech.NoSpeech
name: no_speech
threshold: 0.6
