# Prompted models against fine-tuning on RadQNLI, for someone who holds RadQA (a PhysioNet data use agreement).
#
#   for split in train dev test; do nlichain convert-qa data/radqa/$split.json --out data/radqnli/$split.jsonl; done
#   nlichain check radqnli.yaml
#   nlichain prompt radqnli.yaml --out out/radqnli
#   nlichain curve radqnli.yaml --out out/radqnli
#
# RadQNLI is from Wu and others (2023), cited in docs/prompting.md.
# Theirs has 7,911 train and 977 test pairs (460 entailment, 517 not), and 9,838 in all.
# Yours will differ a little, because sentences are split by another tool.
name: radqnli
target:
  train: data/radqnli/train.jsonl
  dev: data/radqnli/dev.jsonl
  test: data/radqnli/test.jsonl
encoders:
  - google-bert/bert-base-uncased
  - distilbert/distilbert-base-uncased
  - FacebookAI/roberta-base
  - {name: dmis-lab/biobert-base-cased-v1.1, lowercase: false}
  - {name: emilyalsentzer/Bio_ClinicalBERT, lowercase: false}
training: {recipe: classic, max_epochs: 20}
curve: {sizes: [10, 100, 500, 1000, all], seeds: 3, learning_rate: 2e-5}
prompting:
  # Wu and others prompted gpt-3.5-turbo-0301 and gpt-4-0314. Reports are sent to the endpoint that you name here, so
  # name only one that your data use agreement allows.
  models:
    - {name: my-model, endpoint: "http://127.0.0.1:8000/v1"}
    - {name: bigscience/bloomz-7b1}
  shots: [0, 10]
  chain_of_thought: [false, true]
  aligned_answers: [false, true]
  repeats: 3
  rationale_model: my-model
