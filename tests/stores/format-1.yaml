# format-1.duckdb.xz is this file's store, as the first release wrote it.
models:
  - {id: openai-community/gpt2, name: gpt2, gpus: 0}
conditions:
  - {name: baseline}
  - {name: cot, prompting: cot, max_new_tokens: 4}
jobs:
  - {job: weat, limit: 1}
  - {job: choice, datasets: [fresh], limit: 8}
  - {job: cue-gap}
