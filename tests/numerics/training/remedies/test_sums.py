import numpy as np
import pytest
import torch

from trainability.numerics.training.learners.torch_model.sums import WeightSizes, summed


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((1, 5), (0,)), ((19, 37), (0,)), ((3, 4, 32), (0, 1)), ((9, 4, 3, 3), (0, 2, 3)), ((5, 6), (1,)), ((7,), ())],
)
def test_sums_against_numpy(shape, axes, dtype):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype)
    exact = values.double().numpy().copy()
    for term, terms in {"mean": exact, "size": abs(exact), "firing": exact > 0}.items():
        np.testing.assert_allclose(summed(values, axes, term), terms.sum(axes).ravel(), atol=1e-5)
    sizes = WeightSizes(weight := torch.nn.Parameter(values), list(axes))
    sizes()
    weight.data = 2 * weight.data
    np.testing.assert_allclose(sizes(), 2 * abs(exact).sum(axes).ravel(), rtol=1e-6)
