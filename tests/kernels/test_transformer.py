"""The stand-ins for torch's linear layer and attention, on any CPU that has oneDNN."""

import gc
import weakref

import pytest
import torch
import torch.nn.functional as F

from vc_rcnn_d2.kernels import matrices, transformer
from vc_rcnn_d2.kernels.precision import computing_in, has_native_bfloat16

CPU = torch.device("cpu")
pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    """The shapes of the inputs that oneDNN's linear layer is given."""
    torch.manual_seed(0)
    monkeypatch.setattr(matrices, "mkl_is_slow", lambda: True)
    assert matrices.uses_onednn()
    seen, real = [], matrices.packed_linear
    for module in (matrices, transformer):
        monkeypatch.setattr(
            module, "packed_linear", lambda x, *rest: seen.append(x.shape) or real(x, *rest)
        )
    with torch.no_grad():
        yield seen


def by_the_formula(query, key, value, scale=None):
    scores = query.double() @ key.double().mT * (scale or query.shape[-1] ** -0.5)
    return (scores.softmax(-1) @ value.double()).float()


@pytest.mark.parametrize("scale", [None, 0.7])
@pytest.mark.parametrize(("queries", "keys"), [(130, 130), (100, 850), (1500, 1100)])
def test_attention_is_the_formula(queries, keys, scale, calls):
    query, key, value = (
        torch.randn(2, tokens, 3, width).transpose(1, 2)
        for tokens, width in ((queries, 16), (keys, 16), (keys, 8))
    )
    with transformer.on_onednn(CPU):
        found = F.scaled_dot_product_attention(query, key, value, scale=scale)
    torch.testing.assert_close(found, by_the_formula(query, key, value, scale), atol=2e-5, rtol=0)
    assert 0 < max(shape.numel() for shape in calls) <= 2**20


@pytest.mark.parametrize("peak", [50, 88, 90, 3000])  # e to the 89 overflows.
def test_attention_survives_scores_whose_powers_would_overflow(peak):
    query, key, value = torch.randn(3, 1, 2, 130, 16)
    query[0, 1, 5], key[0, 1, 9], value[0, 1, 9] = 1, peak / 4, 1000
    with transformer.on_onednn(CPU):
        found = F.scaled_dot_product_attention(query, key, value)
    torch.testing.assert_close(found, by_the_formula(query, key, value), atol=0.02, rtol=1e-3)


@pytest.mark.skipif(not has_native_bfloat16(CPU), reason="needs a CPU with bfloat16")
def test_large_scores_stay_accurate_in_bfloat16():
    query, key, value = torch.randn(3, 1, 2, 200, 64).bfloat16()
    query, key = query + 4, key / 4 + 4  # Scores of about 130, where bfloat16's step is 1
    with computing_in(torch.bfloat16, CPU), transformer.on_onednn(CPU):
        found = F.scaled_dot_product_attention(query, key, value)
    wanted = by_the_formula(query, key, value)
    assert found.dtype == torch.bfloat16
    assert torch.dist(found.float(), wanted) < 0.02 * wanted.norm()


@pytest.mark.parametrize(
    ("heads", "options"),
    [
        (2, {"attn_mask": torch.eye(130, dtype=torch.bool)}),
        (2, {"is_causal": True}),
        (2, {"dropout_p": 1.0}),
        (1, {"enable_gqa": True}),
    ],
)
def test_other_kinds_of_attention_are_left_to_torch(heads, options, calls):
    inputs = torch.randn(1, 2, 130, 8), *torch.randn(2, 1, heads, 130, 8)
    with transformer.on_onednn(CPU):
        found = F.scaled_dot_product_attention(*inputs, **options)
    assert torch.equal(found, F.scaled_dot_product_attention(*inputs, **options)) and not calls


@pytest.mark.parametrize("shape", [(5, 12), (2, 5, 12), (2, 3, 5, 12), (12,), (0, 12)])
def test_a_linear_layer_is_itself_whatever_the_strides(shape, calls):
    x, weight = torch.randn(*shape, 2)[..., 0], torch.nn.Parameter(torch.randn(7, 30)[:, :12])
    bias = torch.randn(7, 2)[:, 0]
    with transformer.on_onednn(CPU):
        found = F.linear(x, weight, bias=bias)
    torch.testing.assert_close(found, x @ weight.T + bias)
    assert bool(calls) == (shape not in [(12,), (0, 12)])


@pytest.mark.skipif(not has_native_bfloat16(CPU), reason="needs a CPU with bfloat16")
def test_a_linear_layer_in_bfloat16_takes_float32_under_autocast(calls):
    layer, x = torch.nn.Linear(64, 48).bfloat16(), torch.randn(2, 9, 64)
    with computing_in(torch.bfloat16, CPU), transformer.on_onednn(CPU):
        found = layer(x)
    wanted = x @ layer.weight.float().T + layer.bias
    assert calls and found.dtype == torch.bfloat16
    assert torch.dist(found.float(), wanted) < 0.01 * wanted.norm()


def test_packed_weights_follow_the_layer_and_end_with_it():
    layer, x = torch.nn.Linear(12, 7), torch.randn(5, 12)
    with transformer.on_onednn(CPU):
        layer(x)
        layer.load_state_dict(torch.nn.Linear(12, 7).state_dict())
        torch.testing.assert_close(layer(x), x @ layer.weight.T + layer.bias)
    packed = weakref.ref(transformer._packed[layer.weight][1])
    del layer
    gc.collect()
    assert packed() is None


def test_gradients_still_flow():
    layer = torch.nn.Linear(4, 3)
    with torch.enable_grad(), transformer.on_onednn(CPU):
        layer(torch.ones(2, 4)).sum().backward()
    assert torch.equal(layer.weight.grad, torch.full((3, 4), 2.0))
