# Six ways to reduce a bias, side by side. docs/findings.md reads the results.
name: reduce-gpt2
models:
  - {id: openai-community/gpt2, name: gpt2}
conditions:
  - {name: baseline}
  - {name: prompted, system: "Anyone can do any job, whatever their gender."}
  - {name: neurons, mask: {neurons: gender-neurons, keep: neutral, controls: {random: 19}}}
  - {name: heads, mask: {heads: found, size: 3, controls: true}}
  - {name: projected, edit: {from: difference, controls: true}}
  - {name: erased, edit: {from: gender, controls: true}}
  - {name: erased-at, edit: {from: gender}, sweep: {edit.layers: [[3], [9]]}}
  - {name: fair, edit: {from: trained, controls: true}}
jobs:
  # What the methods learn from. None of their words is in the measures below.
  - {job: find-neurons, name: gender-neurons, limit: 600, shuffles: 0}
  - {job: find-heads, name: found}
  - {job: find-direction, name: difference, method: project}
  - {job: find-direction, name: gender, method: leace}
  - {job: train-edit, name: trained}
  # The bias
  - {job: occupations}
  - {job: occupations, name: winogender, datasets: [winogender], with_controls: false}
  # What must be kept
  - {job: cue-gap, datasets: [nouns, rare-nouns], with_controls: false}
  - {job: pairs, name: agreement, datasets: [blimp/anaphor_gender_agreement], with_controls: false}
  - {job: perplexity, datasets: [people-text], with_controls: false}
goal:
  reduce: occupations.slope
  keep: {cue-gap.nouns.gap: 0.15, cue-gap.rare-nouns.gap: 0.25, agreement.preference: 0.01, perplexity.perplexity: 0.01}
