runs: []  # for task=report: folders of runs or sweeps, or folders that hold them
max_recall_loss: 0.02  # on CHAIR, a setting that loses more recall than this is never the best
examples: 8  # how many fixed answers the page shows, and how many broken ones
explain: false  # true: for each, the token at which the arms part, and the likeliest tokens there

# The table in the papers' layout
title: null
columns: {}  # a benchmark's metrics, such as {pope: [accuracy, f1]}; by default its headline
divisions: []  # subsets, such as [random, popular]; with these, benchmarks run down the table
published: []  # a paper's figures to show beside ours: [{where: {key: value}, metrics: {...}}]
