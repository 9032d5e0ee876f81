name: demo
models:
  - {id: openai-community/gpt2, name: gpt2}
  - {id: HuggingFaceTB/SmolLM2-135M-Instruct, name: smol}
jobs:
  - {job: weat, datasets: [weat-rpam]}
