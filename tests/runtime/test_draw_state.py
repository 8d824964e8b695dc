"""Each piece of a draw's state, on real drivers, against values that are worked out by hand."""

import numpy as np
import pytest

from gpuval.base.errors import UnsupportedError
from tests.runtime.stateful_jobs import CASES


@pytest.mark.parametrize("name", CASES)
@pytest.mark.table
@pytest.mark.sampled
def test_state(worker, name):
    case = CASES[name]()
    try:
        data = worker.run(case.job).data
    except UnsupportedError as error:
        # Only a feature that Vulkan leaves optional may be lacking, and setup's lavapipe has them all.
        assert case.optional and case.optional in str(error) and "SwiftShader" in worker.device.driver
        return
    for label, expected in case.expected.items():
        actual = np.frombuffer(data[label], expected.dtype).astype(float)
        np.testing.assert_allclose(actual, expected.ravel(), rtol=0, atol=case.tolerance, err_msg=label)
