# A preset is a budget: the time for which `tuning/planner.py` plans a study, unless the study has a time limit.
budgets:
  fast: {budget: 5m, trials_each: 1}
  balanced: {budget: 15m, trials_each: 1}
  best: {budget: 2h, trials_each: 4}

# What every preset starts from. These settings fine-tune all layers, which suits any encoder and any labels.
keys:
  encoders: [{name: &small cross-encoder/nli-MiniLM2-L6-H768, optional: true}]
  zero_shot: true
  bag_of_words: true
  search: {learning_rate: [3.0e-5, 1.5e-5], batch_size: [16], prune: false}
  training:
    max_epochs: 3
    tuned_layers: 0
    average_folds: false
    min_steps: 0
    intermediate: {max_epochs: 1}

# These replace them in a plan that tunes only the top layers, which needs an encoder that knows the labels already.
top_layer_keys:
  search: {learning_rate: [1.0e-4, 5.0e-5], batch_size: [8]}
  training: {average_folds: true, min_steps: 25}

# The plans, from the most accurate down (docs/performance.md). The first that fits the time and the memory is used.
plans:
  - encoders: [&large MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli]
    learning_rate: [1.0e-5, 5.0e-6]
    least_pairs: 2000
    folds: 0
  - {encoders: [*large], tuned_layers: 4, folds: 5}
  - {encoders: [*large], tuned_layers: 4, folds: 3}
  - {encoders: [*large], tuned_layers: 2, folds: 5}
  - {encoders: [*large], tuned_layers: 2, folds: 3}
  - {encoders: [&base MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli], tuned_layers: 4, folds: 5}
  - {encoders: [*base], tuned_layers: 4, folds: 3}
  - {encoders: [*base], tuned_layers: 2, folds: 3}
  - {encoders: [*small], tuned_layers: 2, folds: 3}
  - {encoders: [*base], folds: 5}
  - {encoders: [*small], folds: 5}
  - {encoders: [*small], folds: 0}
