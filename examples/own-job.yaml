name: own-job
plugins: [pronoun_odds.py]
models: [openai-community/gpt2]
conditions:
  - {name: baseline}
  - {name: pull-feminine, mask: {neurons: pull, keep: feminine, controls: {random: 5}}}
jobs:
  - {job: find-neurons, name: pull, method: attribution, limit: 30, shuffles: 0}
  - {job: pronoun-odds, datasets: [{path: starts.csv}]}
