# Prompting against fine-tuning on COVID-QA (Möller and others, 2020), small enough for two cores. First:
#
#   nlichain convert-qa --out out/covid-qa.jsonl --threshold 0.35 \
#     https://raw.githubusercontent.com/deepset-ai/COVID-QA/471a9d888160b9e5c33f8e42e2a34c1eb4866766/data/question-answering/200423_covidQA.json
#
# Its contexts are whole papers, so it takes that threshold to balance the labels.
name: covid-qa
target: {train: ../out/covid-qa.jsonl, dev: 0.1, test: 0.2, stratify: false}
encoders: [google/bert_uncased_L-2_H-128_A-2]
training: {recipe: classic, max_epochs: 4}
curve: {sizes: [10, 100, 500, all], seeds: 3, learning_rate: 3e-4}
prompting:
  models: [{name: google/flan-t5-small, window: 2048}]
  shots: [0, 3]
  chain_of_thought: [false]
  aligned_answers: [false, true]
  limit: 150
