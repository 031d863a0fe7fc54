# Adds large and biomedical encoders. It needs a GPU.
encoders:
  - {name: cross-encoder/nli-MiniLM2-L6-H768, keep_head: auto, optional: true}
  - {name: cross-encoder/nli-deberta-v3-base, keep_head: auto, optional: true}
  - {name: cross-encoder/nli-deberta-v3-large, keep_head: auto, optional: true}
  - {name: microsoft/BiomedNLP-BiomedBERT-base-uncased-abstract-fulltext, keep_head: auto, optional: true}
  - {name: michiyasunaga/BioLinkBERT-large, keep_head: auto, optional: true}
zero_shot: true
target: {stratify: true}
trials_each: 6
search: {learning_rate: [2.0e-5, 1.0e-5, 4.0e-5], batch_size: [16], prune: false}
training:
  recipe: anneal
  max_epochs: 3
  intermediate: {max_epochs: 1}
