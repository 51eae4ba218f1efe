# PAI: more attention to the media, and a contrast with the prompt alone.
_target_: steerexp.steering.pai.PAI
name: pai
default_lambda: ${oc.select:model.strengths.pai,0.5}  # of schedule.lambda: the paper's α
gamma: 1.1  # 1: no contrast
plausibility: 0.1
