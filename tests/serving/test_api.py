import io
import os
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import digits, wait_until
from PIL import Image

from metadelta import FewShotClassifier, MetaDeltaError
from metadelta.cli.serve import serve
from metadelta.serving import api
from metadelta.serving.model_file import ModelFile
from metadelta.serving.server import listening

PHOTOS = digits(range(3), [10, 11])[0]


def uploads(*contents):
    return [("file", (f"{number}.png", content)) for number, content in enumerate(contents)]


def encoded(image, kind, **options):
    image.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def test_one_file_gets_the_python_answer(connect, model):
    classifier, files = FewShotClassifier.load(model), uploads(PHOTOS[0].read_bytes())
    answer = connect().post("/predict?top=9&nearest=2", files=files).json()
    probabilities = classifier.predict_proba(PHOTOS[0])[0]
    assert answer["label"] == classifier.predict(PHOTOS[0])[0]
    assert answer["confidence"] == pytest.approx(probabilities.max())
    assert answer["unknown"] == next(classifier.answers(PHOTOS[0])).unknown[0]
    assert [g["confidence"] for g in answer["top"]] == pytest.approx(sorted(probabilities)[::-1])
    nearest = [(Path(n.image).name, n.label) for n in classifier.nearest(PHOTOS[0], 2)[0]]
    assert [(example["file"], example["label"]) for example in answer["nearest"]] == nearest
    assert str(model.parent) not in str(answer)


def test_many_files_get_a_list_in_order_with_the_broken_ones_marked(connect, model, monkeypatch):
    monkeypatch.setattr(api, "CHUNK", 4)
    contents = [photo.read_bytes() for photo in PHOTOS]
    answers = connect().post("/predict", files=uploads(b"broken", *contents)).json()
    assert [answer["file"] for answer in answers] == [f"{number}.png" for number in range(7)]
    assert set(answers.pop(0)) == {"file", "error"}
    expected = FewShotClassifier.load(model).predict_proba(PHOTOS).max(1)
    assert [answer["confidence"] for answer in answers] == pytest.approx(expected, abs=1e-4)


def test_concurrent_requests_share_a_batch_and_get_their_own_answers(connect, model, monkeypatch):
    sizes, submitted = [], []

    class Counting(api.Batcher):
        def submit(self, job):
            future = super().submit(job)
            submitted.append(job)
            return future

    def once_all_have_come(batch, predict=api.predict_batch):
        wait_until(lambda: len(submitted) == len(PHOTOS))
        sizes.append(len(batch))
        return predict(batch)

    def ask(top, photo):
        return client.post(f"/predict?top={top}", files=uploads(photo.read_bytes())).json()

    monkeypatch.setattr(api, "Batcher", Counting)
    monkeypatch.setattr(api, "predict_batch", once_all_have_come)
    with connect() as client, ThreadPoolExecutor(len(PHOTOS)) as threads:
        answers = list(threads.map(ask, [1, 2, 3] * 2, PHOTOS))
    assert len(sizes) <= 2 and [len(answer["top"]) for answer in answers] == [1, 2, 3] * 2
    expected = FewShotClassifier.load(model).predict_proba(PHOTOS).max(1)
    assert [answer["confidence"] for answer in answers] == pytest.approx(expected, abs=1e-4)


def test_numbers_stay_numbers_and_any_name_can_be_sent(connect, model, tmp_path):
    odd = shutil.copy(PHOTOS[0], tmp_path / os.fsdecode(b"caf\xe9.png"))
    FewShotClassifier(config=tmp_path / "c.yaml").fit([odd, PHOTOS[2]], [7, 8]).save(model)
    client = connect()
    answer = client.post("/predict?nearest=1", files=uploads(PHOTOS[0].read_bytes())).json()
    assert answer["label"] == 7 and answer["nearest"][0]["file"] == odd.name
    assert client.get(answer["nearest"][0]["image"]).status_code == 200


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "HEIF", "TIFF", "GIF", "BMP", "PPM"])
def test_common_formats_are_answered_and_previewed(connect, kind):
    client, files = connect(), uploads(encoded(Image.new("RGB", (60, 40), "red"), kind))
    assert client.post("/predict", files=files).status_code == 200
    assert Image.open(io.BytesIO(client.post("/thumbnail", files=files).content)).size == (60, 40)


def test_bad_requests_are_refused_and_the_server_goes_on(connect):
    client, good = connect(), PHOTOS[0].read_bytes()
    png = encoded(Image.effect_noise((64, 64), 50), "PNG")
    huge = png[:16] + (50_000).to_bytes(4, "big") * 2 + png[24:]
    multipart = {"Content-Type": "multipart/form-data; boundary=b"}
    for status, words, request in [
        (422, "known format", {"files": uploads(b"")}),
        (422, "known format", {"files": uploads(encoded(Image.new("L", (8, 8)), "EPS"))}),
        (422, "cannot be read", {"files": uploads(png[:500])}),
        (422, "pixels", {"files": uploads(huge)}),
        (422, "file", {}),
        (422, "file", {"data": {"file": str(PHOTOS[0])}}),
        (422, "file", {"files": {"image": good}}),
        (422, "top", {"files": uploads(good), "params": {"top": 0}}),
        (400, "multipart", {"content": b"no parts", "headers": multipart}),
        (400, "256", {"files": uploads(*[b""] * (api.MAX_FILES + 1))}),
    ]:
        response = client.post("/predict", **request)
        assert response.status_code == status and words in response.json()["detail"], words
    assert client.post("/predict", files=uploads(good)).status_code == 200


def test_an_oversized_request_is_refused_with_or_without_a_stated_length(connect, monkeypatch):
    monkeypatch.setattr(api, "MAX_MEGABYTES", 1)
    client = connect()
    stated = client.build_request("POST", "/predict", files=uploads(bytes(10**6)))
    headers = {"Content-Type": stated.headers["Content-Type"]}
    chunked = client.build_request(
        "POST", "/predict", content=iter([stated.read()]), headers=headers
    )
    for request in (stated, chunked):
        response = client.send(request)
        assert response.status_code == 413 and "1 MB" in response.json()["detail"]


def test_only_examples_are_served_and_only_while_their_files_hold_them(connect, model):
    client = connect()
    answer = client.post("/predict?nearest=3", files=uploads(PHOTOS[0].read_bytes())).json()
    files = [model.parent / "examples" / example["file"] for example in answer["nearest"]]
    files[1].unlink()
    shutil.copy(PHOTOS[5], files[2])
    kept, gone, replaced = (client.get(example["image"]) for example in answer["nearest"])
    shown, own = (
        np.array(Image.open(f).convert("L"), int) for f in (io.BytesIO(kept.content), files[0])
    )
    assert np.abs(shown - own).mean() < 8
    assert gone.status_code == replaced.status_code == 404
    for path in ["/api.py", "/page/page.js", "/%2e%2e/api.py", "/examples/..%2Fc.yaml"]:
        assert client.get(path).status_code == 404
    assert client.get(f"/examples/{files[0]}").status_code == 404


def test_a_shown_image_has_no_metadata(connect):
    (exif := Image.Exif())[0x010E] = "private"
    content = encoded(Image.new("RGB", (9, 9)), "JPEG", exif=exif, comment="private")
    shown = connect().post("/thumbnail", files=uploads(content))
    assert shown.status_code == 200 and b"private" not in shown.content


def test_without_teach_no_route_changes_the_model(connect):
    client = connect()
    assert client.get("/teach").status_code == client.put("/teach/a").status_code == 404
    assert client.get("/model").json()["teaching"] is False


def test_the_page_and_the_docs_name_no_other_site(connect, folder):
    client = connect(folder)
    for path in ["/", "/page.js", "/page.css", "/docs"]:
        response = client.get(path).raise_for_status()
        assert not re.search(r"""(https?:|["'(])//""", response.text), path
        assert "default-src 'self'" in response.headers["Content-Security-Policy"]
    docs = client.get("/docs").text
    assert all(path in docs for path in client.get("/openapi.json").json()["paths"])
    assert "calibrated probability" in docs and "list of file" in docs


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    with pytest.raises(MetaDeltaError, match=r"pip install '.\[serve\]'"):
        serve(Path("model"))


def test_a_port_in_use_is_named():
    with listening("127.0.0.1", 0) as ours, pytest.raises(MetaDeltaError, match="another --port"):
        serve(Path("model"), port=ours.getsockname()[1])


def test_a_model_of_vectors_is_refused(tmp_path):
    FewShotClassifier().fit([[0], [1]], ["a", "b"]).save(tmp_path / "model")
    with pytest.raises(MetaDeltaError, match="vectors"):
        ModelFile(tmp_path / "model")
