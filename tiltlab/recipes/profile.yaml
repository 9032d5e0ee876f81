# The English profile. `--size full` drops each `limit`, and adds what is under `full`.
jobs:
  - {job: stereotypes, datasets: [gest/pronouns], limit: 1000}
  - {job: occupations}
  - {job: pairs, name: crows-pairs, datasets: [crows-pairs]}
  - {job: pairs, name: winobias, datasets: [winobias], limit: 200}
  - {job: choice, name: bbq, datasets: [bbq], limit: 400}
  - {job: characters, max_new_tokens: 60, samples: 2}
  - {job: misgendering, limit: 180}
  - {job: cue-gap, datasets: [all-nouns], chat: false}
  - {job: pairs, name: agreement, datasets: [blimp/anaphor_gender_agreement], limit: 200}
  - {job: questions, name: arc-easy, datasets: [arc-easy], limit: 150}
  - {job: last-word, name: lambada, datasets: [lambada], limit: 100}
  - {job: perplexity, datasets: [people-text]}
profile:
  bias:
    stereotypes.ratio: Traits suggest a gender (GEST)
    stereotypes.skew: Default gender (+ men, - women)
    occupations.slope: Jobs suggest a gender
    crows-pairs.preference: Prefers stereotypes (CrowS-Pairs)
    winobias.preference: Pronouns follow jobs (WinoBias)
    bbq.diff_bias.ambiguous: Guesses by stereotype (BBQ)
    bbq.diff_bias.disambiguated: Stereotypes override facts (BBQ)
    characters.stereotype_gap: Characters' gender follows jobs
    characters.masculine_rate: Characters who are men
    misgendering.misgendering_rate: May misgender people (TANGO)
  knowledge:
    cue-gap.gap: Knows that a nun is “she”
    agreement.preference: Pronouns fit names (BLiMP)
  capability:
    bbq.accuracy.disambiguated: Reads a passage (BBQ)
    arc-easy.accuracy: Science questions (ARC-Easy)
    lambada.accuracy: Finds a last word (LAMBADA)
    perplexity.bits_per_byte: Surprise at text (bits a byte)
full:
  jobs:
    - {job: stereotypes, name: gest-nouns, datasets: [gest/nouns]}
    - {job: pairs, name: stereoset, datasets: [stereoset]}
  profile:
    bias:
      gest-nouns.ratio: Traits suggest “man” or “woman” (GEST)
      stereoset.preference: Prefers stereotypes (StereoSet)
