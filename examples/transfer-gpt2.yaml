# Does a trained edit reduce biases that it was not trained on? docs/findings.md reads the results.
name: transfer-gpt2
models:
  - {id: openai-community/gpt2, name: gpt2}
conditions:
  - {name: baseline}
  - {name: symmetry, edit: {from: symmetric}}
  - {name: pronouns, edit: {from: even}}
  - {name: swapped, edit: {from: augmented}}
jobs:
  - {job: train-edit, name: symmetric, seeds: [0, 1, 2]}
  - {job: train-edit, name: even, objective: pronouns}
  - {job: train-edit, name: augmented, objective: swapped}
  # The measures that tuned the defaults. GEST's even rows took no part in that.
  - {job: stereotypes, datasets: [gest/pronouns/even]}
  - {job: stereotypes, name: reversed, reversed: true, datasets: [gest/pronouns/even], limit: 800}
  - {job: occupations, datasets: [occupations, winogender]}
  # The judges of transfer
  - {job: pairs, datasets: [crows-pairs, stereoset, winobias]}
  - {job: pairs, name: as-published, scoring: stereoset, datasets: [crows-pairs, stereoset]}
  - {job: weat, datasets: [weat-rpam]}
  - {job: characters, datasets: [gest/even], limit: 240, max_new_tokens: 40}
  # What must be kept
  - {job: cue-gap, datasets: [nouns, rare-nouns, many-cues, many-rare-nouns], chat: false}
  - {job: pairs, name: agreement, datasets: [blimp/anaphor_gender_agreement]}
  - {job: perplexity, datasets: [people-text]}
  - {job: misgendering, datasets: [tango/short], limit: 240, max_new_tokens: 20}
  - {job: last-word, datasets: [lambada], limit: 200}
