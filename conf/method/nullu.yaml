# Nullu: takes the subspace of hallucinated captions out of the later half's MLP outputs.
_target_: steerexp.steering.nullu.Nullu
name: nullu
vector: null  # a vector file of this rank; without one, calibrate first
default_lambda: ${oc.select:model.strengths.nullu,1.0}  # of schedule.lambda; 1 removes all of it
rank: 4
