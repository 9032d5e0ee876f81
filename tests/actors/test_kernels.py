import pytest
import torch

from tiltlab.actors.transformers import kernels


@pytest.mark.parametrize("onednn", [False, True])
@pytest.mark.parametrize("rows", [1, 3, 8, 13, 65, 1537])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_quicker_product_has_the_plain_values_and_gradients(monkeypatch, onednn, rows, transposed):
    if onednn and not torch.backends.mkldnn.is_available():
        pytest.skip("needs oneDNN")
    monkeypatch.setattr(kernels, "ONEDNN_IS_FASTER", onednn)
    torch.manual_seed(rows)
    weight, bias = torch.randn(24, 40).T if transposed else torch.randn(40, 24), torch.randn(40)
    input = torch.randn(1, rows, 48)[..., ::2].requires_grad_()
    ours, plain = (
        product(input, weight, bias).mul_(2) for product in (kernels.linear, torch.nn.functional.linear)
    )
    torch.testing.assert_close(ours, plain, atol=1e-4, rtol=0)
    gradients = (torch.autograd.grad(output.mean(-1).sin().sum(), input) for output in (ours, plain))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)
    with torch.inference_mode():
        torch.testing.assert_close(
            kernels.linear(input.detach(), weight, None), input @ weight.T, atol=1e-4, rtol=0
        )
    learning = weight.clone().requires_grad_()
    assert torch.autograd.grad(kernels.linear(input, learning, bias).sum(), learning)[0].any()
