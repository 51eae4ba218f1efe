# VISTA: each question's visual direction, and logits mixed with those of earlier layers.
_target_: steerexp.steering.vista.Vista
name: vista
default_lambda: ${oc.select:model.strengths.vista,0.17}  # of schedule.lambda; on POPE, 0.01
gamma: ${oc.select:model.strengths.vista_gamma,0.3}  # the earlier layers' share; 0: steering alone
window: 6  # layers before the last
