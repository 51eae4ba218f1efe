app_name: steerexp
header: ""
footer: ""
template: |
  steerexp: activation steering against hallucination, and whether it helped.

  Examples
    python -m steerexp experiment=demo              # silence what Whisper hears in noise
    python -m steerexp                              # avs on seven photos, on a CPU
    python -m steerexp method=avs model=gemma       # on MMAU test-mini
    python -m steerexp method=vs benchmark=pope benchmark.root=DIR schedule.lambda=0.1
    python -m steerexp method=fitted benchmark=folder benchmark.root=DIR
    python -m steerexp benchmark=custom benchmark.path=questions.csv
    python -m steerexp task=calibrate calibration.root=DIR output_dir=OUT
    python -m steerexp task=export method=fitted export.format=checkpoint output_dir=OUT
    python -m steerexp -m method=asd schedule.lambda_pos=0,0.02 schedule.lambda_neg=0,0.02
    python -m steerexp task=score benchmark=pope benchmark.root=DIR predictions=FILE

  Groups (choose with group=option)
  $APP_CONFIG_GROUPS
  Keys (set with key=value)
  $CONFIG
