# VTI's text direction: turns each MLP's output towards faithful captions.
_target_: steerexp.steering.vti.VTI
name: vti
vector: null  # a vector file; without one, calibrate first
default_lambda: ${oc.select:model.strengths.vti,0.8}  # of schedule.lambda: the paper's α
