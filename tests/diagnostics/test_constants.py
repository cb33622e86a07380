import numpy as np
import pytest

from gibbsdsl.diagnostics.constants import constant_data
from gibbsdsl.tracing.graph import Graph


@pytest.mark.parametrize("low, high, size", [(-128, 127, 1), (0, 128, 2), (-(2**40), 0, 8)])
def test_large_integer_data_is_kept_whole_in_few_bytes(low, high, size):
    values = np.repeat([low, high], 2**21 + 1)
    kept = constant_data(Graph("model", covariates={"k": values}), ())["k"].to_numpy()
    assert kept.itemsize == size and np.array_equal(kept, values)
