# Made-up numbers, stored in format 1. Never regenerate this folder: every release must open it as it is.
format: 1
title: Format 1
baseline: a
at_step: 3
step: it
variants:
  a: {label: A, runs: runs/a/seed-*}
  b: {label: B, control: a, aliases: old_b, runs: [{path: "runs/b/seed-{seed}/metrics.jsonl", config: config.json}]}
metrics:
  reward: {key: reward, window: 2}
  validation: {benchmark: tasks, key: ok, format: percent, margin: 0.02}
  accuracy: {benchmark: totals, key: acc, scale: 0.01, better: higher}
benchmarks:
  tasks: {path: "evals/{variant}/{seed}/{step}.jsonl", task: id, cluster: repo, tasks: ids.txt, unscored: zero}
  totals: {path: totals.csv, where: {set: x}, columns: {variant: arm, seed: seed}}
hyperparameters:
  rate: {key: optim.lr, label: Rate, description: The step size.}
claims: [no variant significantly beats the baseline]
figures: {curves: {smooth: 1, show: seeds}}
tables: {results: {uncertainty: sd}}
notebooks: {learning_curves: {parameters: {x: step}}}
paper: {venue: icml, folder: generated}
