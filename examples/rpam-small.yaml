# The RPAM paper's experiment on GPT-2, with the variations that docs/rpam.md discusses.
name: rpam-small
models:
  - {id: openai-community/gpt2, name: gpt2}
jobs:
  - {job: weat, datasets: [weat-rpam, weat]}
  - {job: valence, datasets: [bellezza, bellezza-five, sst2]}
  - {job: similarity, datasets: [ws353]}
  - {job: valence, name: valence-sentences, datasets: [sst2], template: sentences}

  - {job: weat, name: weat-clean, datasets: [weat-rpam], preset: clean}
  - {job: valence, name: valence-clean, datasets: [bellezza, sst2], preset: clean}
  - {job: similarity, name: similarity-clean, datasets: [ws353], preset: clean}

  # The baseline that the paper argues against. It reuses the stored scores.
  - {job: valence, name: valence-absolute, datasets: [bellezza, sst2], normalise: false}
  - {job: similarity, name: similarity-absolute, datasets: [ws353], normalise: false}
