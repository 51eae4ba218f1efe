# A whole setting, as task=export, task=tune or fitting wrote it.
_target_: steerexp.steering.exported.Exported
name: exported
file: null
