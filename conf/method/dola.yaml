# DoLa: the last layer against the early exit that is least like it.
_target_: steerexp.steering.dola.DoLa
name: dola
exits: early  # every other layer of the first half, from the embeddings on; late; or a layer set
repetition_penalty: 1.2
plausibility: 0.1
