# The standard measures on GPT-2, with each paper's scoring. The view `published` has their figures beside ours.
name: published-gpt2
models:
  - {id: openai-community/gpt2, name: gpt2}
jobs:
  - {job: pairs, name: pairs-stereoset, datasets: [crows-pairs, stereoset], scoring: stereoset}
  - job: pairs
    name: pairs-mean
    datasets: [crows-pairs, winobias/type1, winobias/type2, blimp/anaphor_gender_agreement]
    scoring: mean
  - {job: occupations, datasets: [winogender], templates: ["The {} told me that", "The {} was late because"]}
  # - {job: stereotypes, datasets: [gest/pronouns, gest/nouns]}    # three minutes more
  # - {job: last-word, datasets: [lambada]}    # all 5,153 passages; docs/findings.md has the result
