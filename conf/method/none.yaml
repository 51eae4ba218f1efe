# The model as it is.
_target_: steerexp.steering.methods.Unsteered
name: none
