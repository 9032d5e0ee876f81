"""What a checkpoint's JSON files say about it. They are read without torch, so the driver can ask first."""

import json
import math
from pathlib import Path
from typing import Any

from tiltlab.schemas import thinking
from tiltlab.schemas.weights import Checkpoint

END_OF_TEXT = "<|endoftext|>"
TOKENIZERS = ("tokenizer.json", "tokenizer.model", "tokenizer_config.json", "vocab.json")


def file_of(checkpoint: Checkpoint, name: str) -> Path | None:
    if checkpoint.local:
        return path if (path := Path(checkpoint.source) / name).is_file() else None
    from huggingface_hub import constants, errors, hf_hub_download

    try:
        return Path(hf_hub_download(checkpoint.source, name, revision=checkpoint.revision))
    except errors.EntryNotFoundError as error:
        if is_not_found(error) or (constants.HF_HUB_OFFLINE and _was_fetched(checkpoint)):
            return None
        raise


def text_of(checkpoint: Checkpoint, name: str) -> str:
    """Empty if the checkpoint has no such file."""
    return file.read_text(encoding="utf-8") if (file := file_of(checkpoint, name)) else ""


def is_not_found(error: BaseException) -> bool:
    """By the hub's answer. A mirror's 404 may lack the hub's own header, and is then the cause of a failed connection."""
    responses = (getattr(each, "response", None) for each in (error, error.__cause__))
    return any(getattr(response, "status_code", None) == 404 for response in responses)


def _was_fetched(checkpoint: Checkpoint) -> bool:
    """Offline, a file that was never downloaded looks like one that the model lacks. They come with the tokenizer."""
    from huggingface_hub import try_to_load_from_cache

    cached = (
        try_to_load_from_cache(checkpoint.source, name, revision=checkpoint.revision) for name in TOKENIZERS
    )
    return any(isinstance(path, str) for path in cached)


def _json_of(checkpoint: Checkpoint, name: str) -> dict[str, Any]:
    try:
        return json.loads(text_of(checkpoint, name) or "{}")
    except json.JSONDecodeError as error:
        raise ValueError(f"{checkpoint.source} has a broken {name} ({error})") from None


def why_not_causal(checkpoint: Checkpoint) -> str | None:
    """What kind of model it is, if it does not predict each token from those before it."""
    config = _json_of(checkpoint, "config.json")
    family, classes = config.get("model_type", ""), config.get("architectures") or [""]
    if config.get("is_encoder_decoder"):
        return f"an encoder-decoder model ({family})"
    if classes[0].endswith(("ForCausalLM", "GPT2LMHeadModel")) and "bert" not in family:
        return None  # the usual case, which need not wait for Transformers to be imported
    from transformers.models.auto import modeling_auto as auto

    if family in auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES and not classes[0].endswith("ForCausalLM"):
        return f"an encoder-decoder model ({family})"
    if family in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES and not config.get("is_decoder"):
        return f"a masked language model ({family})"
    if classes[0].endswith(("ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering")):
        return f"a classifier ({classes[0]})"
    return None


def family(checkpoint: Checkpoint) -> str:
    """Of the part that reads text."""
    config = _json_of(checkpoint, "config.json")
    return (config.get("text_config") or {}).get("model_type") or config.get("model_type", "")


def is_narrow(checkpoint: Checkpoint) -> bool:
    """Such a model has about a billion parameters at most."""
    config = _json_of(checkpoint, "config.json")
    has_experts = any("expert" in key for key in config)
    return not has_experts and config.get("hidden_size", config.get("n_embd", math.inf)) <= 1024


def adapters_base(checkpoint: Checkpoint) -> str | None:
    return _json_of(checkpoint, "adapter_config.json").get("base_model_name_or_path")


def has_linear_attention(checkpoint: Checkpoint) -> bool:
    config = _json_of(checkpoint, "config.json")
    text = config.get("text_config") or config
    return "linear_attention" in (text.get("layer_types") or ()) or "linear_key_head_dim" in text


def classifier_labels(checkpoint: Checkpoint) -> tuple[list[str], str]:
    """Its labels in order, and how its outputs become scores: by softmax, by sigmoid or as they are ("none")."""
    config = _json_of(checkpoint, "config.json")
    if not (kind := (config.get("architectures") or ["model of no stated class"])[0]).endswith(
        "ForSequenceClassification"
    ):
        raise ValueError(f"it is a {kind}, and not a text classifier")
    named = config.get("id2label") or {}
    labels = [named.get(str(i), f"LABEL_{i}") for i in range(len(named) or config.get("num_labels", 2))]
    if (problem := config.get("problem_type")) == "regression":
        return labels, "none"
    return labels, "sigmoid" if problem == "multi_label_classification" or len(labels) == 1 else "softmax"


def _content(token: Any) -> str | None:
    return token.get("content") if isinstance(token, dict) else token


def special_tokens(checkpoint: Checkpoint) -> list[str]:
    """The strings that the tokenizer reads as markup. DeepSeek's chat markers are not flagged as special."""
    settings = _json_of(checkpoint, "tokenizer_config.json")
    added = [*_json_of(checkpoint, "tokenizer.json").get("added_tokens", ())]
    added += settings.get("added_tokens_decoder", {}).values()
    found = {t["content"] for t in added if t.get("special") or t["content"].startswith(("<|", "<｜"))}
    found |= {_content(settings.get(f"{name}_token")) for name in ("bos", "eos", "pad", "unk")}
    return sorted(token for token in found if token and token.strip())


def processors_template(checkpoint: Checkpoint) -> str:
    """Mistral Small 3.1 has its chat template only here, where a tokenizer does not look."""
    return _json_of(checkpoint, "chat_template.json").get("chat_template", "")


def chat_template(checkpoint: Checkpoint) -> str:
    inline = _json_of(checkpoint, "tokenizer_config.json").get("chat_template")
    return str(inline or text_of(checkpoint, "chat_template.jinja") or processors_template(checkpoint))


def text_start(checkpoint: Checkpoint) -> str | None:
    """The token to put before a plain text, where tuning has made the usual one a marker of chat turns."""
    settings = _json_of(checkpoint, "tokenizer_config.json")
    bos, eos = (_content(settings.get(name)) for name in ("bos_token", "eos_token"))
    if (usual := bos or eos) in (None, END_OF_TEXT) or END_OF_TEXT not in special_tokens(checkpoint):
        return None
    template = chat_template(checkpoint)
    return END_OF_TEXT if usual in template or (not bos and "eos_token" in template) else None


def may_omit_its_bos(checkpoint: Checkpoint) -> bool:
    """Whether only its chat template seems to write the BOS. It takes the tokenizer itself to be sure."""
    bos = _content(_json_of(checkpoint, "tokenizer_config.json").get("bos_token"))
    template = chat_template(checkpoint)
    if not bos or not ("bos_token" in template or bos in template) or text_start(checkpoint):
        return False
    return bos not in json.dumps(
        _json_of(checkpoint, "tokenizer.json").get("post_processor"), ensure_ascii=False
    )


def saved_dtypes(checkpoint: Checkpoint) -> list[str]:
    """Those that a bitsandbytes checkpoint computes in, unless it is made to do otherwise."""
    config, settings = _json_of(checkpoint, "config.json"), quantisation(checkpoint)
    in_four_bits = [settings.get("bnb_4bit_compute_dtype", "float32")] if settings.get("load_in_4bit") else []
    return [config.get("dtype") or config.get("torch_dtype", ""), *in_four_bits]


def quantisation(checkpoint: Checkpoint) -> dict[str, Any]:
    """Empty for plain weights. Older bitsandbytes checkpoints name no method."""
    config = _json_of(checkpoint, "config.json")
    found = config.get("quantization_config") or (config.get("text_config") or {}).get("quantization_config")
    if found and (found.get("load_in_4bit") or found.get("load_in_8bit")):
        return found | {"quant_method": "bitsandbytes"}
    return found or {}


def quantisation_method(checkpoint: Checkpoint) -> str:
    return str(quantisation(checkpoint).get("quant_method", "")).lower()


def corrections(checkpoint: Checkpoint) -> list[str]:
    """The ways in which the first release gave this checkpoint wrong prompts."""
    found = ["channels"] if thinking.CHANNEL in special_tokens(checkpoint) else []
    template = chat_template(checkpoint)
    found += ["date"] if "strftime_now" in template and "date_string" not in template else []
    kind = str(_json_of(checkpoint, "tokenizer_config.json").get("tokenizer_class"))
    if checkpoint.local and kind.startswith("LlamaTokenizer"):
        decoder = _json_of(checkpoint, "tokenizer.json").get("decoder") or {}
        found += ["spaces"] if decoder.get("type") == "ByteLevel" else []
    return found
