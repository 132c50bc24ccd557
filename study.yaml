# The example study: a tiny model that learns to localize bugs in generated repositories.
# `ablatex build` makes its appendix from the snapshot in data/. `ablatex train` trains it anew on a CPU.
title: RL objectives for multi-turn code localization
description: >-
  A two-layer model of about 90,000 parameters, trained on generated repositories. The runs are real, but the
  results say nothing about larger models.
baseline: gspo
at_step: 200

variants:
  gspo:
    label: GSPO
    runs: runs/gspo/seed-*/metrics.jsonl
    train: {surrogate: gspo}
  grpo:
    label: GRPO
    runs: runs/grpo/seed-*/metrics.jsonl
    train: {surrogate: clip, advantage_scaling: std}
  sapo:
    label: SAPO
    runs: runs/sapo/seed-*/metrics.jsonl
    train: {surrogate: sapo, advantage_scaling: std}
  dr_grpo:
    label: Dr.GRPO
    runs: runs/dr_grpo/seed-*/metrics.jsonl
    train: {surrogate: clip, reduction: constant}
  sqrt_length:
    label: GSPO + sqrt length
    runs: runs/sqrt_length/seed-*/metrics.jsonl
    train: {surrogate: gspo, length_scaling: sqrt}
  prefiltered:
    label: GSPO + prefiltering
    runs: runs/prefiltered/seed-*/metrics.jsonl
    train: {surrogate: gspo, data: prefiltered}

metrics:
  reward: {key: train/reward, label: Training reward, window: 20}
  validation: {benchmark: validation, key: function_f1, label: Validation function F1, format: percent}
  file_f1: {benchmark: test, key: file_f1, label: File F1, format: percent}
  module_f1: {benchmark: test, key: module_f1, label: Module F1, format: percent}
  function_f1: {benchmark: test, key: function_f1, label: Function F1, format: percent}
  turn_bonus: {key: train/turn_bonus, label: Turn bonus, window: 20, part_of: reward}
  turns: {key: train/turns, label: Turns, window: 20, better: neither}
  entropy: {key: train/entropy, label: Entropy, window: 20, better: neither}

benchmarks:
  validation:
    label: Validation
    path: "runs/{variant}/seed-{seed}/evals/validation/step-{step}.jsonl"
    task: instance_id
  test:
    label: Test
    path: "runs/{variant}/seed-{seed}/evals/test/step-{step}.jsonl"
    task: instance_id

claims:                    # checked on every build
  - no variant significantly beats the baseline
  - grpo learns faster than gspo

training:                  # shared by the variants; each one's `train` says what it changes
  model: tiny
  warm_start: 2500
  seeds: [0, 1, 2]
  steps: 200               # batches of rollouts
  prompts: 8
  rollouts: 4
  updates_per_batch: 4     # with 1, GSPO, GRPO and SAPO would have the same gradient
  learning_rate: 1e-4
  advantage_scaling: none
  max_turns: 10
  bonus_turns: 4           # reward: file F1 + module F1 + function F1, plus 1 for finishing in turn 4
  max_tokens: 200
  turn_tokens: 10
  eval_every: 25
  eval_batch: 128
  validation: validation
  test: test
  datasets:                # each task is a repository of its own
    train: {generate: 1600, depth: 4, decoys: 0.4}
    prefiltered: {prefilter: train, attempts: 4, key: function_f1, keep: [0.25, 0.75]}  # solved at times, not always
    validation: {generate: 128, depth: 4, decoys: 0.4}
    test: {generate: 512, depth: 5, decoys: 0.6}
