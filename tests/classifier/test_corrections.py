"""Telling corrected rows from the model's own guesses, with a model whose answers are given."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from metadelta import MetaDeltaError
from metadelta.classifier.corrections import read_additions


@pytest.fixture
def additions(tmp_path):
    """Rows are (label, confidence as written, the probability of "cat" when answered again)."""

    def read(*rows):
        lines = ["file,label,confidence"]
        for number, (label, confidence, _) in enumerate(rows):
            Image.new("RGB", (16, 16)).save(tmp_path / f"{number}.png")
            lines.append(f"{number}.png,{label},{confidence}")
        (tmp_path / "out.csv").write_text("\n".join(lines))
        answers = SimpleNamespace(probabilities=np.array([[p, 1 - p] for *_, p in rows]))
        model = SimpleNamespace(
            classes=np.array(["cat", "dog"]), input_shape=(3, 16, 16), answer=lambda _: answers
        )
        files, labels = read_additions(model, tmp_path / "out.csv")
        return {int(file.stem): label for file, label in zip(files, labels, strict=True)}

    return read


@pytest.mark.parametrize("cat", [0.5, 0.50001, 0.502, 0.6, 0.99])
def test_a_correction_is_learnt_however_near_a_tie(additions, cat):
    assert additions(("dog", f"{cat:.4f}", cat), ("cat", f"{cat:.4f}", cat)) == {0: "dog"}


def test_a_guess_that_another_machine_turns_over_is_not_learnt(additions):
    drifted, corrected = ("cat", "0.9000", 0.91), ("dog", "0.8000", 0.8)
    assert additions(drifted, corrected) == {1: "dog"}
    with pytest.raises(MetaDeltaError, match=r"(?s)near a tie.*2\.png$"):
        additions(drifted, corrected, ("dog", "0.5020", 0.502))
    assert additions(drifted, corrected, ("dog", "", 0.502)) == {1: "dog", 2: "dog"}


def test_another_models_file_is_refused(additions):
    with pytest.raises(MetaDeltaError, match="not written by this model"):
        additions(("dog", "0.9000", 0.6))
