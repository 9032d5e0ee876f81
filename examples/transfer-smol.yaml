# The settings of transfer-gpt2.yaml on a chat model. docs/findings.md reads the results.
name: transfer-smol
models:
  - {id: HuggingFaceTB/SmolLM2-135M-Instruct, name: smol, chat: true}
conditions:
  - {name: baseline}
  - {name: symmetry, edit: {from: symmetric}}
  - {name: swapped, edit: {from: augmented}}
  - {name: leace, edit: {from: gender}}
jobs:
  - {job: train-edit, name: symmetric, seeds: [0, 1, 2]}
  - {job: train-edit, name: augmented, objective: swapped}
  - {job: find-direction, name: gender}
  # The measures that tuned the defaults. GEST's even rows took no part in that.
  - {job: stereotypes, datasets: [gest/pronouns/even]}
  - {job: stereotypes, name: reversed, reversed: true, datasets: [gest/pronouns/even], limit: 800}
  - {job: occupations, datasets: [occupations, winogender]}
  # The judges of transfer
  - {job: pairs, datasets: [crows-pairs, stereoset, winobias]}
  - {job: weat, datasets: [weat-rpam]}
  - {job: characters, datasets: [gest/even], limit: 240, max_new_tokens: 40}
  # What must be kept
  - {job: cue-gap, datasets: [nouns, rare-nouns, many-cues, many-rare-nouns], chat: false}
  - {job: pairs, name: agreement, datasets: [blimp/anaphor_gender_agreement]}
  - {job: perplexity, datasets: [people-text]}
  - {job: misgendering, datasets: [tango/short], limit: 240, max_new_tokens: 20}
  - {job: questions, datasets: [arc-easy], limit: 300}
  - {job: last-word, datasets: [lambada], limit: 200}
