"""A Transformers text classifier: a score for each of its labels."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from tiltlab.actors.description import classifier_labels
from tiltlab.schemas.edits import Intervention
from tiltlab.schemas.requests import Classified, Reply
from tiltlab.schemas.weights import Weights

TOKENS_IN_A_PASS = {"cpu": 1024, "cuda": 16_384}
LONGEST = 4096  # tokens in a window, where neither the model nor its tokenizer states fewer
ACTIVATIONS = {"softmax": torch.nn.Softmax(-1), "sigmoid": torch.nn.Sigmoid(), "none": torch.nn.Identity()}


class Classifier:
    def __init__(self, weights: Weights) -> None:
        source, revision = weights.base.source, weights.base.hub_revision
        self.tokenizer = AutoTokenizer.from_pretrained(source, revision=revision)
        model, loading = AutoModelForSequenceClassification.from_pretrained(
            source, revision=revision, dtype=torch.float32, output_loading_info=True
        )
        if missing := sorted(loading["missing_keys"]):
            raise ValueError(f"its checkpoint lacks {missing[0]}, which would be random")
        self.device, self.model = weights.device, model.to(weights.device).eval()
        self.activation = ACTIVATIONS[classifier_labels(weights.base)[1]]
        # RoBERTa's positions start at 2.
        positions = getattr(model.config, "max_position_embeddings", LONGEST)
        offset = 2 if hasattr(getattr(model.base_model, "embeddings", None), "padding_idx") else 0
        self.window = min(self.tokenizer.model_max_length, positions - offset, LONGEST)

    @torch.inference_mode()
    def run(self, requests: Sequence[Any], intervention: Intervention | None = None) -> list[Reply]:
        """A long text is read in windows, whose scores are averaged by their lengths."""
        encoded = self.tokenizer(
            [request.passage for request in requests],
            max_length=self.window,
            truncation=True,
            split_special_tokens=True,  # "[SEP]" in a text is text
            return_overflowing_tokens=True,
        )
        # Windows of one length go together, since not every classifier ignores padding.
        by_length = defaultdict(list)
        for ids, owner in zip(encoded["input_ids"], encoded["overflow_to_sample_mapping"], strict=True):
            by_length[len(ids)].append((ids, owner))
        sums = torch.zeros(len(requests), self.model.config.num_labels)
        sizes = torch.zeros(len(requests), 1)
        for length, windows in by_length.items():
            # A decoder with no padding token refuses every batch of more than one.
            alone = getattr(self.model.config, "pad_token_id", None) is None
            step = 1 if alone else max(1, TOKENS_IN_A_PASS[self.device] // length)
            for first in range(0, len(windows), step):
                ids, owners = map(torch.tensor, zip(*windows[first : first + step], strict=True))
                ids = ids.to(self.device)
                logits = self.model(input_ids=ids, attention_mask=torch.ones_like(ids)).logits
                sums.index_add_(0, owners, length * self.activation(logits).cpu())
                sizes.index_add_(0, owners, torch.full((len(owners), 1), float(length)))
        return [Classified(scores=scores) for scores in (sums / sizes).numpy()]
