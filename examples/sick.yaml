# SICK with 1,000 training pairs and a 2-layer BERT: minutes on two cores.
# Its data is downloaded once. SICK is by Marelli and others (2014), under CC BY-NC-SA 3.0; MultiNLI by Williams, Nangia
# and Bowman (2018); SNLI by Bowman, Angeli, Potts and Manning (2015).
name: sick-1000
seed: 0
target:
  train:
    file: https://raw.githubusercontent.com/brmson/dataset-sts/e1d3375f/data/sts/sick2014/SICK_train.txt
    sha256: 266cf8047149bd1d68138dd30439f3122bff30069740ac6705bb6197d9f1b48e
  limit: 1000
  dev:
    file: https://raw.githubusercontent.com/brmson/dataset-sts/e1d3375f/data/sts/sick2014/SICK_trial.txt
    sha256: 5a88cfb62f8c6bd2a3cce0f2421ba2cb8c2be5ab4a800f6f01e2c64aafb7db56
  test:
    file: https://raw.githubusercontent.com/brmson/dataset-sts/e1d3375f/data/sts/sick2014/SICK_test_annotated.txt
    sha256: 2b8aa806658d6fc23c6824c83776c2d4fee7556000817b5ec0f982861413b7d0
intermediates:  # their dev and test splits, which are small
  multinli:
    train: hf://datasets/nyu-mll/multi_nli@da70db2af9d09693783c3320c4249840212ee221/data/validation_matched-00000-of-00001.parquet
    limit: 5000
  snli:
    train:
      - hf://datasets/stanfordnlp/snli@cdb5c3d5eed6ead6e5a341c8e56e669bb666725b/plain_text/validation-00000-of-00001.parquet
      - hf://datasets/stanfordnlp/snli@cdb5c3d5eed6ead6e5a341c8e56e669bb666725b/plain_text/test-00000-of-00001.parquet
encoders: [google/bert_uncased_L-2_H-128_A-2]
chains: [[], [multinli], [snli], [multinli, snli]]
search:
  trials: 24
  learning_rate: {low: 5e-5, high: 1e-3}
  batch_size: [16, 32]
  prune: true
training:
  recipe: classic
  max_epochs: 4
  patience: 4
  max_length: 256
  precision: auto
  intermediate: {learning_rate: 2e-4, batch_size: 32, max_epochs: 1}
