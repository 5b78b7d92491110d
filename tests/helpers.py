"""What tests of several packages share."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from metadelta.data.datasets import read_dataset

ROOT = Path(__file__).parents[1]
SAMPLE = ROOT / "sample_data"
FIXTURES = ROOT / "tests/fixtures"
DIGITS = read_dataset(SAMPLE / "DIGITS")


def python(*arguments, check=True, **options):
    """Run a program as a user would."""
    outcome = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, **options
    )
    if check:
        assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    return outcome


def metadelta(*arguments, **options):
    return python("-m", "metadelta", *arguments, **options)


def wait_until(condition, seconds=60):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end, f"Still waiting after {seconds} s."
        time.sleep(0.05)


def digits(classes, rows):
    pairs = [
        (DIGITS.files[DIGITS.rows_by_class[c][row]], DIGITS.class_names[c])
        for c in classes
        for row in rows
    ]
    return [file for file, _ in pairs], [label for _, label in pairs]


TRAIN, TEST = digits(range(6), range(6)), digits(range(6), range(6, 28))


def blobs(labels, seed, noise=1.0):
    """Classes differ in 4 columns of 24, and every column has units of its own."""
    fixed, random = np.random.default_rng(0), np.random.default_rng(seed)
    centres = np.pad(4 * np.eye(4), [(0, 0), (0, 20)])
    rows = centres[labels] + noise * random.normal(size=(len(labels), 24))
    return rows * 10 ** fixed.uniform(-3, 3, 24) + 50
