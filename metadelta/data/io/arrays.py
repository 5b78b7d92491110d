"""Turning arrays of any layout, number type and range into 8-bit pixels."""

from collections.abc import Iterator

import numpy as np

_WHITE_LEVELS = (255, 4095, 65535)
_OVERSHOOT = 0.25  # Resampling leaves floats up to this share beyond black and white.
# Values that would span fewer of the 256 grey levels than this are stretched. The limits are
# lowest for the forms in which ordinary photos come.
_FEWEST_LEVELS = {"floats to 1": 8, "integers": 16, "other floats": 32}
_DEAD_PIXEL_SHARE = 0.01
_NO_DATA_BEYOND = 1e30  # Maps mark their gaps with the largest float.
_BLOCK = 2**20  # Values are handled this many at a time, so that a large image is never copied.


def channels_last(array: np.ndarray) -> np.ndarray | None:
    """Return a stack of images as (count, height, width), or with 3 or 4 channels after that.

    The result is None if the array is not a stack of images.
    """
    if array.ndim == 4 and array.shape[3] not in (1, 3, 4):
        array = array.transpose(0, 2, 3, 1)
    if array.ndim < 3 or array.shape[3:] not in ((), (1,), (3,), (4,)):
        return None
    if not array.size or array.dtype.kind not in "buif":
        return None
    return array[..., 0] if array.shape[3:] == (1,) else array


def is_brightness(values: np.ndarray) -> bool:
    """Whether the values run from about 0 up, unlike standardised pixels or decibels."""
    if values.dtype.kind in "bu":
        return True
    low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    return bool(low >= -_OVERSHOOT * high)


def to_eight_bits(values: np.ndarray, truncate: bool = False, stretch: bool = True) -> np.ndarray:
    """Scale to uint8, in the same shape. NaN becomes black.

    With `truncate`, values in the whole 16-bit range keep their high byte, as in Pillow.
    With `stretch`, values that would come out nearly flat are spread from black to white.
    """
    if values.dtype == np.uint8:
        return values
    black, white = _black_and_white(values, stretch)
    scaled = np.empty(values.shape, np.uint8)
    for block, out in zip(_blocks(values), _blocks(scaled), strict=True):
        if truncate and values.dtype == np.uint16 and (black, white) == (0, 65535):
            out[...] = block >> 8
            continue
        levels = np.nan_to_num(block.astype(np.result_type(block, np.float32)), nan=black)
        out[...] = np.rint((levels.clip(black, white) - black) * np.float32(255 / (white - black)))
    return scaled


def _black_and_white(values: np.ndarray, stretch: bool) -> tuple[float, float]:
    """The narrowest usual range that holds the values, or their own if that would hide them."""
    is_float = values.dtype.kind in "fb"
    low, high = _extremes(values)
    if low < high and low < -_OVERSHOOT * high:
        return low, high
    levels, slack = ((1, *_WHITE_LEVELS), 1 + _OVERSHOOT) if is_float else (_WHITE_LEVELS, 1)
    white = next((level for level in levels if high <= level * slack), high)
    if white == 4095 and _has_eight_bits(values, 65535):  # A dark 8-bit image, saved in 16 bits.
        white = 65535
    if not stretch or _has_eight_bits(values, white):
        return 0, white
    if is_float:
        kind = "floats to 1" if white == 1 else "other floats"
    else:
        kind, (low, high) = "integers", _without_dead_pixels(values, low, high)
        if 2 * low <= high:  # Integers that start near 0 are a dark photo, which stays dark.
            return 0, white
    is_narrow = 0 < (high - low) / white * 256 < _FEWEST_LEVELS[kind]
    return (low, high) if is_narrow else (0, white)


def _extremes(values: np.ndarray, ignored: tuple[float, ...] = ()) -> tuple[float, float]:
    ends = []
    for block in _blocks(values):
        if block.dtype.kind == "f":
            block = block[np.abs(block) < np.float32(_NO_DATA_BEYOND)]
        if ignored:
            block = block[~np.isin(block, ignored)]
        if block.size:
            ends += [float(block.min()), float(block.max())]
    return min(ends, default=0), max(ends, default=0)


def _without_dead_pixels(values: np.ndarray, low: float, high: float) -> tuple[float, float]:
    """A sensor's few dead pixels read 0 or its largest value, and say nothing of the scene."""
    if not (dead := tuple({low, high} & {0, 4095, 16383, 65535})):
        return low, high
    count = sum(np.count_nonzero(block == level) for block in _blocks(values) for level in dead)
    return _extremes(values, dead) if count < _DEAD_PIXEL_SHARE * values.size else (low, high)


def _has_eight_bits(values: np.ndarray, white: float) -> bool:
    """Whether every value is one of 256 even levels up to `white`, so that rounding loses none."""
    levels = (block.astype(np.float64) * (255 / white) for block in _blocks(values))
    with np.errstate(invalid="ignore"):
        errors = ((np.abs(x - np.rint(x)) > 1e-3) | (np.rint(x) == 0) & (x != 0) for x in levels)
        return not any(error.any() for error in errors)


def _blocks(values: np.ndarray) -> Iterator[np.ndarray]:
    rows = max(1, _BLOCK // max(1, values[0].size))
    return (values[start : start + rows] for start in range(0, len(values), rows))
