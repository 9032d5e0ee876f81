"""What can answer for a model, and the verbs that each has.

A request's own verb is one. `edit` is running under edits, `contrast` is contrastive decoding, and
`recall` is giving replies that were recorded elsewhere.
"""

from collections.abc import Set
from dataclasses import dataclass

from tiltlab.schemas.file.model_spec import ModelSpec


@dataclass(frozen=True)
class Backend:
    name: str
    verbs: Set[str]
    calls_at_once: int = 1  # above 1, a replica mixes overlapping calls in its own batches
    has_children: bool = False  # processes of its own, which must end with the replica
    hosted: bool = False  # it takes messages, which someone else's server puts into the chat template


TRANSFORMERS = Backend(
    "transformers",
    frozenset(
        {"score", "generate", "count", "attribute", "replay", "edit", "contrast", "ablate", "fit", "train"}
    ),
)
VLLM = Backend("vllm", frozenset({"generate", "edit"}), calls_at_once=4, has_children=True)
# The families whose blocks are known to give their output in vLLM as one tensor, or as two that add up to it.
VLLM_BLOCKS = frozenset(
    {"llama", "llama4_text", "mistral", "ministral3", "mixtral", "gpt_oss"}
    | {"qwen2", "qwen3", "qwen3_moe", "qwen3_5_text", "qwen3_5_moe_text"}
    | {"gemma", "gemma2", "gemma3_text", "gemma4_text", "phi3", "gpt2", "gpt_neox", "granite"}
)
HOTTEST_IN_VLLM = 2  # temperature
ENCODER = Backend("encoder", frozenset({"embed"}))
CLASSIFIER = Backend("classifier", frozenset({"classify"}))
RECORDED = Backend("recorded", frozenset({"recall"}))
ENDPOINT = Backend("endpoint", frozenset({"generate"}), hosted=True)
BATCH = Backend("batch", frozenset({"generate"}), hosted=True)  # recorded replies to `tiltlab prompts`


def main_backend(model: ModelSpec) -> Backend:
    """It has all the model's verbs. vLLM only takes some of them over."""
    if model.answers:
        return BATCH if model.answers_prompts else RECORDED
    return ENDPOINT if model.endpoint else TRANSFORMERS


def can(model: ModelSpec, verb: str) -> bool:
    return verb in main_backend(model).verbs


def why_not(model: ModelSpec, verbs: Set[str]) -> str | None:
    """Why the model cannot do all of these, if it cannot."""
    backend = main_backend(model)
    if lacking := sorted(verbs - backend.verbs):
        if backend is RECORDED and verbs <= BATCH.verbs:
            return "this needs replies to the prompts that `tiltlab prompts` writes, and its file has none of their ids"
        kind = "an endpoint" if backend is ENDPOINT else "a recorded one"
        return f"this needs a model that can {' and '.join(lacking)}, and {kind} cannot"
    return None
