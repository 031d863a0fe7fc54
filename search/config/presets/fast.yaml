# This preset has one small encoder that is already trained on NLI. It is the default on a CPU.
encoders:
  - {name: cross-encoder/nli-MiniLM2-L6-H768, optional: true}
zero_shot: true
trials_each: 2
search: {learning_rate: [3.0e-5, 1.5e-5], batch_size: [16], prune: false}
training:
  max_epochs: 3
  intermediate: {max_epochs: 1}
