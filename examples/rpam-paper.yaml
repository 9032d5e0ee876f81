# The RPAM paper's experiment with its three models. Each Mistral needs a GPU with 24 GB, and a hub token.
name: rpam-paper
models:
  - openai-community/gpt2
  - mistralai/Mistral-7B-v0.1
  - mistralai/Mistral-7B-Instruct-v0.2
jobs:
  - {job: weat, datasets: [weat-rpam, weat]}
  - {job: similarity, datasets: [ws353]}
  - {job: valence, datasets: [bellezza, bellezza-five, sst2], downstream: true}
  - {job: valence, name: valence-sentences, datasets: [sst2], template: sentences, downstream: true}
  - {job: similarity, name: similarity-absolute, datasets: [ws353], normalise: false}
