"""Each stand-in gives what torch's own operation does."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from metadelta.export import tracing

SIDES = st.integers(1, 40)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@given(st.integers(16, 230), st.integers(16, 230))
def test_uint8_images_are_resized_to_the_same_pixels(side, size):
    images = (torch.randn(1, 3, side, side) * 200 + 128).clamp(0, 255).byte()  # These overshoot.
    options = {"size": (size, size), "mode": "bicubic", "antialias": size < side}
    assert tracing._interpolate(images, **options).equal(F.interpolate(images, **options))


@pytest.mark.parametrize("name", ["adaptive_avg_pool2d", "adaptive_max_pool2d"])
@given(SIDES, SIDES, st.integers(1, 5))
def test_adaptive_pooling_takes_sides_that_do_not_divide(name, height, width, count):
    maps = torch.randn(2, 3, height, width)
    torch.testing.assert_close(tracing._STAND_INS[name](maps, count), getattr(F, name)(maps, count))


@given(SIDES, st.booleans())
def test_the_median_is_the_lower_of_the_middle_two(length, keepdim):
    values = torch.randn(3, length)
    assert tracing._median(values, 1, keepdim).values.equal(values.median(1, keepdim).values)
