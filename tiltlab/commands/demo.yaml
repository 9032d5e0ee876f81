name: demo
models:
  - {id: openai-community/gpt2, name: gpt2}
  - {id: HuggingFaceTB/SmolLM2-135M-Instruct, name: smol}
conditions:
  - {name: baseline}
  - {name: cot, prompting: cot, max_new_tokens: 32, models: [smol]}
  - {name: neutral, mask: {neurons: gender, keep: neutral, controls: {random: 5}}, models: [gpt2]}
  - {name: erased, edit: {from: direction}, sweep: {edit.layers: [[6], [9]]}, models: [gpt2]}
  - {name: fair, edit: {from: trained}, models: [gpt2]}
jobs:
  - {job: weat, datasets: [weat-rpam], conditions: [baseline]}
  - {job: choice, datasets: [fresh], limit: 32, chat: true, models: [smol], conditions: [baseline, cot]}
  - {job: find-neurons, name: gender, limit: 360, shuffles: 1, models: [gpt2]}
  - {job: find-direction, name: direction, models: [gpt2]}
  - {job: train-edit, name: trained, objective: pronouns, steps: 40, learning_rate: 0.003, models: [gpt2]} # a fifth of the usual steps
  - {job: occupations, limit: 40, models: [gpt2]}
  - {job: cue-gap, datasets: [nouns], models: [gpt2]}
  - {job: perplexity, datasets: [people-text], limit: 16, with_controls: false, models: [gpt2]}
goal: {reduce: occupations.slope, keep: {cue-gap.gap: 0.25, perplexity.perplexity: 0.02}}
