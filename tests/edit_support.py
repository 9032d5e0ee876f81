"""Random edits of every kind, and the same edits as plain hooks that share no code with the engines."""

import re

import numpy as np
import torch

from tiltlab.schemas.edits import Edit, Intervention, affine

PROJECTIONS = {
    "mlp": r"(mlp|feed_forward)\.(down_proj|c_proj|dense_4h_to_h)",
    "attention": r"(self_attn|attn|attention|self_attention)\.(o_proj|c_proj|dense)",
}


def module_at(model, site, layer):
    part = {"neurons": "mlp", "heads": "attention"}.get(site, site)
    pattern = rf"\.(layers|h)\.{layer}" + (rf"\.{PROJECTIONS[part]}$" if part in PROJECTIONS else "$")
    return next(m for name, m in model.named_modules() if re.search(pattern, name) and "vision" not in name)


def inputs_of(module):
    return getattr(module, "in_features", None) or module.nx


def writers(model, layer):
    """The weights through which the layer's neurons write, in their order, each with a view by neuron."""
    named = dict(module_at(model, "block", layer).named_parameters())
    names = [n for n in named if re.search(r"(down_proj|mlp\.c_proj|dense_4h_to_h)(\.weight)?$", n)]
    by_rows = model.config.get_text_config().model_type in ("gpt_oss", "llama4_text")
    return [
        (named[n], (lambda w: w) if "c_proj" in n or (by_rows and named[n].dim() == 3) else (lambda w: w.mT))
        for n in sorted(names, key=lambda n: named[n].dim())
    ]


class Scaled:
    """A mask of neurons as a change to the weights, which is removed like a hook."""

    def __init__(self, model, edit):
        self._before = [(weight, weight.data.clone()) for weight, _ in writers(model, edit.layer)]
        views = [facing(weight.data) for weight, facing in writers(model, edit.layer)]
        rows = [row for view in views for part in (view if view.dim() == 3 else [view]) for row in part]
        for unit, value in edit.scales:
            rows[unit] *= value

    def remove(self):
        for weight, numbers in self._before:
            weight.data.copy_(numbers)


def every_kind(model, size=0.2):
    """By name. `all` has the others together."""
    rng, hidden = np.random.default_rng(0), model.config.get_text_config().hidden_size

    is_dense = not any(".experts." in name for name, _ in model.named_parameters())

    def draw(*shape):
        return rng.normal(0, size, shape)

    def lora(site, layer):
        return affine(
            site, layer, draw(2, hidden), draw(2, inputs_of(module_at(model, site, layer))), reads_input=True
        )

    kinds = {
        "heads": [Edit("heads", 0, ((0, 0.0), (3, 0.0))), Edit("heads", 1, ((2, -2.0),))],
        "add": [affine("block", 0, b=10 * draw(hidden))],
        "project": [
            affine("block", layer, draw(2, hidden), draw(2, hidden), draw(hidden)) for layer in (0, 1)
        ],
        "trained": [lora(site, layer) for site in ["attention"] + ["mlp"] * is_dense for layer in (0, 1)],
        "neurons": [
            Edit("neurons", 1, tuple((n, 0.5 * (n == 9)) for n in range(0, 40 if is_dense else 64, 3)))
        ],
    }
    kinds["all"] = [edit for edits in kinds.values() for edit in edits]
    return {name: Intervention(tuple(edits)) for name, edits in kinds.items()}


def with_plain_hooks(model, intervention):
    """Gives the hooks, for removing them."""
    heads, hooks = model.config.get_text_config().num_attention_heads, []
    for edit in intervention.edits:
        if edit.site == "neurons" and len(writers(model, edit.layer)[-1][0].shape) == 3:
            hooks.append(Scaled(model, edit))
            continue
        module, (u, v, b) = module_at(model, edit.site, edit.layer), map(torch.from_numpy, edit.arrays())

        def scale(_, inputs, edit=edit):
            h = inputs[0].clone()
            step = h.shape[-1] // heads if edit.site == "heads" else 1
            for unit, value in edit.scales:
                h[..., unit * step : (unit + 1) * step] *= value
            return h

        def add(_, inputs, output, edit=edit, u=u, v=v, b=b):
            h = output[0] if isinstance(output, tuple) else output
            new = (
                h
                + ((inputs[0] if edit.reads_input else h) @ v.T @ u if edit.rank else 0)
                + (b if len(b) else 0)
            )
            return (new, *output[1:]) if isinstance(output, tuple) else new

        hooks.append(
            module.register_forward_pre_hook(scale) if edit.scales else module.register_forward_hook(add)
        )
    return hooks
