"""vLLM with its model compiled, as it is on a GPU."""

import pytest
import torch
from edit_support import every_kind, with_plain_hooks
from support import plain_generation, plain_model, weights_of
from vllm_support import LITTLE_ROOM, PROMPTS, greedy, needs_vllm

from tiltlab.actors.vllm.engine import VllmEngine
from tiltlab.schemas.edits import Ranks

pytestmark = needs_vllm


@pytest.fixture
def compiling(tmp_path, monkeypatch):
    """With an empty cache. The CPU build cannot load its own, for want of a method that only a GPU's graphs have."""
    load = torch.compiler.load_compiled_function

    def load_as_on_a_gpu(*given, **options):
        loaded = load(*given, **options)
        loaded._artifacts.compiled_fn.finalize_loading = lambda _config: None
        return loaded

    monkeypatch.setattr(torch.compiler, "load_compiled_function", load_as_on_a_gpu)
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TORCH_COMPILE_DISABLE", "0")
    monkeypatch.setattr(torch._dynamo.config, "disable", False)


def test_edits_change_in_one_graph_which_the_cache_tells_from_an_unedited_one(small, compiling):
    """The first engine leaves an unedited graph in the cache, the second compiles its own, and the third loads that."""
    from vllm.compilation.counter import compilation_counter as counter

    model, tokenizer = plain_model(small)
    kinds, expected = [None, *every_kind(model).values(), None], []
    for edits in kinds:
        hooks = with_plain_hooks(model, edits) if edits else []
        expected.append([tokenizer.decode(plain_generation(model, tokenizer, text, 10)) for text in PROMPTS])
        for hook in hooks:
            hook.remove()
    assert len(set(map(tuple, expected))) == len(kinds) - 1
    for ranks, compiled_and_loaded in ((None, (1, 0)), (Ranks(8, 8), (2, 0)), (Ranks(8, 8), (2, 1))):
        engine = VllmEngine(weights_of(small, edit_ranks=ranks, vllm=LITTLE_ROOM | {"enforce_eager": False}))
        count = len(kinds) if ranks else 1
        assert [greedy(engine, edits) for edits in kinds[:count]] == expected[:count]
        assert (counter.num_aot_compiles, counter.num_aot_artifacts_loaded) == compiled_and_loaded
