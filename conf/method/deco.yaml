# DeCo: the likely tokens, corrected by the early exit that is surest of one.
_target_: steerexp.steering.deco.DeCo
name: deco
alpha: ${oc.select:model.strengths.deco,0.6}
exits: null  # a layer set; null: 19..27 of 32, in proportion
mass: 0.9  # the candidates are the likeliest tokens up to this probability
max_candidates: 20
