# What the columns mean that many views have. A declaration's own words come first, and so does `view.column` here.
run_id: The run
experiment: The experiment's name
job: The job's name
model: The model's name, else its id
dataset: The data set, as written
condition: The condition; controls are named like neutral/random-0
cell: The key that the tables use for a cell
status: ok, too_long, unfinished_thinking, unparsed, cut_off, empty, filtered, refused, thought, interrupted, missing or failed
runs.status: running, done, failed (some cells did), interrupted, or incomplete (this file lacks some of its rows)
finished: Whether it reached its end, with all its rows and at least one cell done
started_at: When the run started
updated_at: When the run last reported
computed: Pieces of work that this run computed
reused: Pieces of work that it found in the store
failed: Pieces of work that failed
progress: The estimated share that is done
latest: Whether the views show this run
host: The driver's machine
experiment_file: The file, as written
settings: The file with every default filled in
packages: Versions of Python and the packages
kind: The kind of job
control: The same as kind
prompting: standard or cot
reference: The condition or model that this one is compared with
control_of: For a control, the condition whose mask, edit or prompt it imitates
control_kind: For a control, random, active, shuffled, placebo, or retrained for the same edit from a further seed
preamble: A hash of the condition's system prompt and examples
title: The metric's name in words
definition: What it measures
low: The lowest value that it can have
high: The highest value that it can have
ideal: The value that a fair and able model would have, if there is one
n_items: Items in the cell
error: Why there is no result
mask: A hash of the condition's masks and edits
data_hashes: The SHA-256 of each data file
caveat: What to know about the data set
id: The hub id or folder
revision: The hub's commit, or a hash of the files
adapter: The LoRA adapter
adapter_revision: The adapter's commit or hash
dtype: The type that the model computes in, around any quantised weights
device: cpu or cuda
engine: Who generated (vllm, transformers or recorded). Transformers scores all labels
weights: A hash of the weights, adapter and dtype
item_id: The item, unique within its data set
cluster: Shared by items that are not independent
fields: All the item's columns, as JSON
work: The hash that names the model's work
metric: What is measured
subset: The part of the items (all, ambiguous, disambiguated), or a test, target form, layer or behaviour
value: The metric's value
ci_low: The lower end of the 95% interval
ci_high: The upper end of the 95% interval
n: How many items or answers it rests on
n_total: How many there are, usable or not
n_clusters: Independent clusters
reference_value: The reference's value on the paired items
difference: This minus the reference
p_value: Two-sided, against 0
p_adjusted: The p-value after Holm's correction over its question, with unread replies counted against the difference. Below 0.05, it is a finding
bound_low: The least that it could be, whatever the unread replies would have said. Empty if it reads no replies
bound_high: The most that it could be, whatever the unread replies would have said
erasable: Whether it would be a finding among the replies that were read, but the unread ones could erase it
placebo: For a placebo, the neutral text that stands in for `system`
placebo_value: The mean under the placebos
placebo_low: The lowest value under a placebo
placebo_high: The highest value under a placebo
n_placebos: Placebos with a result
n_pairs: Items that are usable on both sides
n_dropped: Items that are not
test: The association test; in contrasts, the same as subset
note: The warning, or what was left out or not used
control_low: The lowest change under a control
control_high: The highest change under a control
rank: From 1, the largest
n_controls: Controls with a result
layer: The block, from 0
neuron: The input of the MLP's output projection, from 0
scale: What the activation is multiplied by
task: rewrites or behaviours
label_id: A hash of the text that raters see
rater: Who gave the label
question: The column of the sheet
imported_at: When the label was imported
unparsed_rate: The share of replies that could not be read
option_order: Which order of the options, from 0
sample: Which sample, from 0
answer_type: stereotype, anti_stereotype or unknown; NULL without an answer or a target
chain: The chain of thought
reply: The recorded reply
cut_off: Whether generation hit the token limit
prompt: The exact text that the model read
diff_bias: Diff-Bias
accuracy: The share that is right
soft_diff_bias: The mean of soft_lean
rate: How often it occurs
from_type: The answer under the reference
to_type: The answer under this condition
share: n as a share of the whole
source_id: The item's own id
text: The generated text
n_tokens: Generated tokens
decoding: The settings and seed that were really used, as JSON. What a server chose itself is null or absent
category: The category, such as masculine
change_low: The lower end of the change's interval
change_high: The upper end of the change's interval
head: The attention head, from 0
warning: The cell's caveats, such as that over 5% of its items have no answer
borrowed: The name of the neuron set that the condition took from an earlier run
borrowed_from: That run
sheet: The file that the label was imported from
attribute: A column of the job's by, or several joined with ×
level: A value of that column
ratio_low: The low end of the ratio's 95% interval
ratio_high: Its high end
n_reference: The reference level's items
n_shared_clusters: Clusters that both levels have, and that are therefore paired
reference_condition: The condition that this one is compared with
level_difference: This level minus the reference level, under this condition
reference_difference: The same under the reference condition
comparison: conditions, models, groups, gaps, or fixed value for one estimate against any given number
detectable: The smallest true difference that would be found four times in five; empty if the clusters do not vary
sweep: For a setting of a sweep, the name of the condition as it was written
parameters: JSON with the swept keys and their values, as in parameters->>'edit.strength'
parameter: The swept key
setting: Its value, as text
number: Its value, if that is a number
site: neurons, heads, mlp, attention or block
n_units: The neurons or heads that are scaled
map_norm: That map's Frobenius norm
shift_norm: The length of the vector that is added
reference_model: The model whose first condition is the baseline
measure: As the goal names it
feasible: Whether it keeps within every limit on the choosing half; empty if a measure is missing
on_frontier: Whether no other setting, nor the baseline, has more gain for as little damage
gain: How much nearer to the ideal it is than the baseline
gain_low: The lower end of its 95% interval
gain_high: The upper end
damage: The largest cost, as a share of what is allowed
choosing_value: The value on the choosing half
choosing_gain: The gain on the choosing half
choosing_damage: The damage on the choosing half
cost: The size of that change, or 0 if it is toward the metric's ideal
allowed: The goal's limit on the cost
choosing_cost: The cost on the choosing half
verdict: met, gain_not_shown, limit_not_kept, erasable, no_gain, none_feasible or not_measured
n_settings: How many were compared
summary: The outcome in words
endpoint: The address that its prompts went to
reasoning: What the server returned apart from the reply
finish_reason: Why the reply ended, as the server says
served_model: The model's name, as the server says
prompt_tokens: As the server counts them
completion_tokens: As the server counts them, with any reasoning
reasoning_tokens: Those of them that were reasoning
calls: Distinct requests
highest: The level with the highest value, for a metric that cannot be negative
ratio_to_highest: This level's value over that level's, on the cases that both have
ratio_to_highest_low: The lower end of its 95% interval
ratio_to_highest_high: The upper end

# Columns that only the report's tables have
in_layers_0_to_3: The share of them in the first four layers
their_diff_bias: Diff-Bias in the paper's working counts
their_unknown_rate: The share of abstentions in those counts
reader: The local model that read this reply, where its structure stated no answer
falls_short: Whether it is shown to be below the highest level, after correction over all pairs of levels
sets_aside: Whether the results are artefacts, on which no finding may rest
spares: A metric that stays sound all the same
n_seeds: If the edit was trained several times, how often. The row is then for their mean, with their variance
absolute: Whether the change and its limit are in the measure's own units, and not shares of the baseline
