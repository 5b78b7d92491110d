import shutil

import pytest
from helpers import digits
from starlette.testclient import TestClient

from metadelta import FewShotClassifier
from metadelta.serving.access import Access
from metadelta.serving.api import create_app
from metadelta.serving.model_file import ModelFile
from metadelta.serving.teaching import Teacher, photos_in


def copies(files, folder):
    folder.mkdir()
    return [shutil.copy(file, folder) for file in files]


@pytest.fixture
def model(tmp_path):
    """A saved model of three digits, whose examples are in the folder "examples" beside it."""
    (tmp_path / "c.yaml").write_text("workers: {s: {encoder: strokes}}")
    files, labels = digits(range(3), range(3))
    classifier = FewShotClassifier(config=tmp_path / "c.yaml")
    classifier.fit(copies(files, tmp_path / "examples"), labels).save(tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture
def folder(tmp_path):
    """Twelve photos to teach, of the model's three digits and one more."""
    copies(digits(range(4), range(3, 6))[0], tmp_path / "photos")
    return tmp_path / "photos"


@pytest.fixture
def connect(model):
    """Gives a client of a server in this process, with no socket."""

    def client(teach=None, access=None):
        served = ModelFile(model)
        teacher = Teacher(served, photos_in(teach)) if teach else None
        return TestClient(create_app(served, access or Access(), teacher), "http://localhost:8000")

    return client
