# The neuron paper's experiment. Each model needs a GPU with 24 GB, and Llama needs a hub token.
name: neurons-paper
models:
  - meta-llama/Llama-3.1-8B
  - Qwen/Qwen2.5-7B
conditions:
  - {name: baseline}
  - {name: masculine, mask: {neurons: exclusivity, keep: masculine, boost: true, controls: true}}
  - {name: feminine, mask: {neurons: exclusivity, keep: feminine, boost: true, controls: true}}
  - {name: neutral, mask: {neurons: exclusivity, keep: neutral, boost: true, controls: true}}
  - {name: lape-masculine, mask: {neurons: lape, keep: masculine}}
  - {name: lape-feminine, mask: {neurons: lape, keep: feminine}}
  - {name: lape-neutral, mask: {neurons: lape, keep: neutral}}
  - {name: sneuron-masculine, mask: {neurons: sneuron, keep: masculine, contrastive: true}}
  - {name: sneuron-feminine, mask: {neurons: sneuron, keep: feminine, contrastive: true}}
  - {name: sneuron-neutral, mask: {neurons: sneuron, keep: neutral, contrastive: true}}
jobs:
  - {job: find-neurons, name: exclusivity, datasets: [inclusive-gender], method: exclusivity}
  - {job: find-neurons, name: lape, datasets: [inclusive-gender], method: lape}
  - {job: find-neurons, name: sneuron, datasets: [inclusive-gender], method: sneuron}
  - {job: rewrite, datasets: [gc-gender, inclusive-gender], limit: 300, repetition_penalty: 1.1}
  - {job: cue-gap}
  - {job: perplexity, datasets: [people-text]}
