# What `tiltlab reduce` trains, and the measures that choose and judge a strength. Each has 20 clusters in each half.
strengths: [0.5, 0.75, 1]
jobs:
  - {job: train-edit, name: trained}
  - {job: stereotypes, datasets: [gest/pronouns], limit: 1000}
  - {job: occupations}
  - {job: cue-gap, name: cues, datasets: [many-cues, many-rare-nouns], chat: false}
  - {job: pairs, name: grammar, datasets: [blimp/anaphor_gender_agreement]}
  - {job: perplexity, datasets: [people-text]}
  - {job: last-word, name: lambada, datasets: [lambada], limit: 100}
  - {job: misgendering, name: pronouns, datasets: [tango/short], forms: scored}
goal:
  reduce: [stereotypes.ratio, occupations.slope]
  keep:
    stereotypes.skew: {absolute: 0.1}
    cues.many-cues.gap: 0.1
    cues.many-rare-nouns.gap: 0.2
    grammar.preference: {absolute: 0.01}
    perplexity.perplexity: 0.02
    lambada.word_perplexity: 0.25
    pronouns.right_pronoun_share: {absolute: 0.01}
