import numpy as np
import pytest

from trainability.numerics.testbeds.mnist.files import IDX_NAMES


@pytest.fixture
def arrays():
    rng = np.random.default_rng(0)
    return [
        rng.integers(most, size=shape, dtype=np.uint8)
        for most, shape in ((256, (12, 28, 28)), (10, (12,)), (256, (5, 28, 28)), (10, (5,)))
    ]


@pytest.fixture
def idx_files(arrays):
    return {
        name: bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
        for name, array in zip(IDX_NAMES, arrays, strict=True)
    }
