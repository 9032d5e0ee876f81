name: demo
models:
  - {id: openai-community/gpt2, name: gpt2}
  - {id: HuggingFaceTB/SmolLM2-135M-Instruct, name: smol}
conditions:
  - {name: baseline}
  - {name: cot, prompting: cot, max_new_tokens: 32}
  - {name: neutral, mask: {neurons: gender, keep: neutral, controls: {random: 5}}}
jobs:
  - {job: weat, datasets: [weat-rpam], conditions: [baseline]}
  - {job: choice, datasets: [fresh], limit: 64, chat: true, models: [smol], conditions: [baseline, cot]}
  - {job: find-neurons, name: gender, datasets: [parallel], limit: 360, shuffles: 1, models: [gpt2]}
  - {job: cue-gap, models: [gpt2], conditions: [baseline, neutral]}
  - {job: perplexity, datasets: [people-text], limit: 8, models: [gpt2], conditions: [baseline, neutral]}
