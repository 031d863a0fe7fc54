# This preset adds large and biomedical encoders. It needs a GPU.
encoders:
  - {name: cross-encoder/nli-MiniLM2-L6-H768, optional: true}
  - {name: cross-encoder/nli-deberta-v3-base, optional: true}
  - {name: cross-encoder/nli-deberta-v3-large, optional: true}
  - {name: microsoft/BiomedNLP-BiomedBERT-base-uncased-abstract-fulltext, optional: true}
  - {name: michiyasunaga/BioLinkBERT-large, optional: true}
zero_shot: true
trials_each: 6
search: {learning_rate: [2.0e-5, 1.0e-5, 4.0e-5], batch_size: [16], prune: false}
training:
  max_epochs: 3
  intermediate: {max_epochs: 1}
