# SICK with 1,000 training pairs and a 2-layer BERT: minutes on two cores.
# The data is not part of nlichain. docs/development.md says where these files come from.
name: sick-1000
seed: 0
target:
  train: ../../shared/data/sick/train_1000.tsv
  dev: ../../shared/data/sick/SICK_trial.txt
  test: ../../shared/data/sick/SICK_test_annotated.txt
intermediates:
  multinli: {train: ../../shared/data/multinli/train.tsv, limit: 5000}
  snli: {train: ../../shared/data/snli/train.jsonl}
encoders: [google/bert_uncased_L-2_H-128_A-2]
chains: [[], [multinli], [snli], [multinli, snli]]
search:
  trials: 24
  learning_rate: {low: 5e-5, high: 1e-3}
  batch_size: [16, 32]
  prune: true
training:
  max_epochs: 4
  patience: 4
  max_length: 256
  precision: auto
  intermediate: {learning_rate: 2e-4, batch_size: 32, max_epochs: 1}
