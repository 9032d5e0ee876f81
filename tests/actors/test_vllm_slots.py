"""A slot holds any edits of its place as one. None of this needs vLLM."""

import numpy as np
import pytest
import torch

from tiltlab.actors.edits import Change
from tiltlab.actors.vllm.slots import Slot
from tiltlab.schemas.edits import Edit, Size, affine

draw = np.random.default_rng(0).normal


def test_edits_of_one_place_apply_in_order_and_an_emptied_slot_changes_nothing():
    size, h = Size(4, 4), torch.randn(3, 4)
    maps = [affine("block", 0, draw(size=(rank, 4)), draw(size=(rank, 4)), draw(size=4)) for rank in (1, 2)]
    edits = [maps[0], affine("block", 0, b=draw(size=4)), Edit("block", 0, ((1, 0.5),)), maps[1]]
    expected, slot = h, Slot(size, 4, torch.float32)
    for edit in edits:
        expected = Change(edit, [size])(expected)
    slot.fill(edits)
    torch.testing.assert_close(slot(h, h), expected)
    with pytest.raises(ValueError, match="room for an edit of rank 4, and not 6"):
        slot.fill(edits * 2)
    slot.fill([])
    assert slot(h, h).equal(h)


def test_the_ranks_of_a_split_model_together_make_the_whole_edit():
    size, x, h, parts = Size(4, 4, 6), torch.randn(3, 6), torch.randn(3, 4), []
    edit = affine("mlp", 0, draw(size=(2, 4)), draw(size=(2, 6)), reads_input=True)
    first = Slot(size, 8, torch.float32, slice(0, 3), lambda codes: parts.append(codes) or codes)
    second = Slot(size, 8, torch.float32, slice(3, 6), lambda codes: codes + parts[0])
    for slot in (first, second):
        slot.fill([edit])
    first(h, x[:, :3])
    assert torch.allclose(second(h, x[:, 3:]), Change(edit, [size])(h, x), atol=1e-6)


def test_each_rank_gets_its_slice_of_a_mask_and_a_mask_has_no_room_for_a_map():
    slots, ones = (
        [Slot(Size(8, 4), 0, torch.float32, share) for share in (slice(0, 4), slice(4, 8))],
        torch.ones(4),
    )
    for slot in slots:
        slot.fill([Edit("heads", 0, ((1, 3.0), (2, 0.0)))])
    assert [slot(ones, ones).tolist() for slot in slots] == [[1, 1, 3, 3], [0, 0, 1, 1]]
    with pytest.raises(ValueError, match="no room"):
        slots[0].fill([affine("heads", 0, b=np.ones(8))])
