# This preset adds a stronger encoder, which costs about four times as much. It is the default on a GPU.
encoders:
  - {name: cross-encoder/nli-MiniLM2-L6-H768, optional: true}
  - {name: cross-encoder/nli-deberta-v3-base, optional: true}
zero_shot: true
trials_each: 4
search: {learning_rate: [3.0e-5, 1.5e-5], batch_size: [16], prune: false}
training:
  max_epochs: 3
  intermediate: {max_epochs: 1}
