import errno
import shutil
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pytest
from helpers import digits

from benchmarks.serving import saved_labels, teach_until_killed
from metadelta import FewShotClassifier, MetaDeltaError
from metadelta.serving import teaching
from metadelta.system.locks import locked

OTHERS = digits(range(3), [20, 21])[0]


def decide(client, label, photo=None):
    photo = photo or client.get("/teach").json()["photo"]
    client.put(f"/teach/{photo['id']}", json={"label": label}).raise_for_status()
    return photo


def undo(client, photo):
    return client.delete(f"/teach/{photo['id']}")


def classes(model):
    return set(FewShotClassifier.load(model).classes_.tolist())


def test_the_suggested_photo_is_saved_and_known_at_once(connect, model, folder):
    files, client = sorted(folder.iterdir()), connect(folder)
    (suggested,) = FewShotClassifier.load(model).suggest(files, n=1)
    photo = decide(client, " <b>new</b> ")
    assert photo["file"] == files[suggested].name
    assert saved_labels(model, folder) == {photo["file"]: "<b>new</b>"}
    answer = client.post("/predict", files={"file": files[suggested].read_bytes()}).json()
    assert answer["label"] == "<b>new</b>"
    assert connect(folder).get("/teach").json()["remaining"] == 11


def test_every_photo_comes_once_and_undoing_them_all_gives_the_first_model(connect, model, folder):
    before, client = FewShotClassifier.load(model), connect(folder)
    photos = [decide(client, label) for label in ["new", None, *before.classes_, None] * 2]
    assert {photo["file"] for photo in photos} == {file.name for file in folder.iterdir()}
    end = {"photo": None, "last": photos[-1]["id"], "labelled": 8, "remaining": 0}
    assert client.get("/teach").json() == end
    assert undo(client, photos[0]).status_code == 409
    for photo in reversed(photos):
        assert undo(client, photo).json()["photo"]["id"] == photo["id"]
    assert undo(client, photos[0]).status_code == 409
    after = FewShotClassifier.load(model)
    assert after.model_.examples.names == before.model_.examples.names
    np.testing.assert_allclose(after.predict_proba(OTHERS), before.predict_proba(OTHERS), atol=1e-5)


def test_a_label_waits_for_an_add_and_neither_it_nor_its_undo_loses_that(connect, model, folder):
    client = connect(folder)
    first, photo = decide(client, "first"), client.get("/teach").json()["photo"]
    with ThreadPoolExecutor(1) as thread:
        with locked(model):
            other = FewShotClassifier.load(model)
            waiting = thread.submit(decide, client, "second", photo)
            assert not wait([waiting], timeout=0.3).done
            assert client.post("/predict", files={"file": OTHERS[0].read_bytes()}).is_success
            other.add(OTHERS[:1], ["added"]).save(model)
        waiting.result()
    assert classes(model) >= {"first", "second", "added"}
    FewShotClassifier.load(model).add(OTHERS[1:2], ["later"]).save(model)
    assert undo(client, photo).is_success and undo(client, first).is_success
    assert classes(model) & {"first", "second", "added", "later"} == {"added", "later"}


def test_a_label_that_another_page_or_command_gave_stays(connect, model, folder):
    client = connect(folder)
    photo = decide(client, "ours")
    assert client.put(f"/teach/{photo['id']}", json={"label": "again"}).status_code == 409
    FewShotClassifier.load(model).add([folder / photo["file"]], ["theirs"]).save(model)
    assert undo(client, photo).status_code == 409
    assert saved_labels(model, folder) == {photo["file"]: "theirs"}


def test_a_model_with_other_encoders_is_followed(connect, model, folder):
    client, files = connect(folder), sorted(folder.iterdir())
    other = FewShotClassifier(config=model.parent / "c.yaml", image_size=48)
    other.fit(OTHERS[:4], list("aabb")).save(model)
    photo = client.get("/teach").json()["photo"]
    assert photo["file"] == files[other.suggest(files, n=1)[0]].name
    expected = other.predict_proba(folder / photo["file"]).max()
    assert photo["ranking"][0]["confidence"] == pytest.approx(expected, abs=0.01)


@pytest.mark.slow
def test_undo_takes_back_what_a_new_class_taught_the_encoder(connect, model, folder):
    worker = "{encoder: conv4, pretrained: false, levels: [[{size: 16}]], training: {stages: null}}"
    config = model.with_name("lifelong.yaml")
    config.write_text(f"{{lifelong: {{epochs: 1}}, workers: {{small: {worker}}}}}")
    FewShotClassifier(config=config).fit(*digits(range(3), range(3))).save(model)
    before, client = FewShotClassifier.load(model), connect(folder)
    photo = decide(client, "new")
    taught = FewShotClassifier.load(model)
    assert not taught.embed(OTHERS).flat().equal(before.embed(OTHERS).flat())
    assert undo(client, photo).is_success
    assert FewShotClassifier.load(model).embed(OTHERS).flat().equal(before.embed(OTHERS).flat())


def test_a_label_that_is_refused_or_cannot_be_saved_changes_nothing(
    connect, model, folder, monkeypatch
):
    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    client = connect(folder)
    decide(client, "cat")
    saved, state = model.read_bytes(), client.get("/teach").json()
    path = f"/teach/{state['photo']['id']}"
    for label, status in [("", 409), (" ", 409), ("Cat", 409), ("x" * 201, 422), (1, 422)]:
        assert client.put(path, json={"label": label}).status_code == status, label
    assert client.put("/teach/other", json={"label": "cat"}).status_code == 409
    monkeypatch.setattr(Path, "replace", full_disk)
    for response in client.put(path, json={"label": "dog"}), undo(client, {"id": state["last"]}):
        assert response.status_code == 409 and "space" in response.json()["detail"]
    assert model.read_bytes() == saved and client.get("/teach").json() == state


def test_a_photo_that_changes_is_neither_shown_nor_learnt(connect, folder):
    client = connect(folder)
    photo = client.get("/teach").json()["photo"]
    assert client.get(photo["image"]).headers["Content-Type"] == "image/jpeg"
    (folder / photo["file"]).unlink()
    (folder / photo["file"]).symlink_to(OTHERS[0])
    assert client.get(photo["image"]).status_code == 404
    assert client.put(f"/teach/{photo['id']}", json={"label": "x"}).status_code == 409
    assert client.get("/teach").json()["photo"]["id"] != photo["id"]


def test_links_out_of_the_folder_broken_files_and_copies_are_left_out(connect, folder):
    shutil.copy(min(folder.iterdir()), folder / "copy.png")
    (folder / "link.png").symlink_to(OTHERS[0])
    (folder / "broken.png").write_text("broken")
    with pytest.warns(UserWarning) as caught:
        assert connect(folder).get("/teach").json()["remaining"] == 12
    said = " ".join(str(warning.message) for warning in caught)
    assert "link.png" in said and "broken.png" in said


def test_an_empty_missing_or_huge_folder_is_refused(folder, monkeypatch):
    (folder / "empty").mkdir()
    monkeypatch.setattr(teaching, "MAX_PHOTOS", 11)
    for name, words in [("empty", "no images"), ("missing", "not a folder"), (".", "over 11")]:
        with pytest.raises(MetaDeltaError, match=words):
            teaching.photos_in(folder / name)


@pytest.mark.slow
def test_a_killed_server_leaves_a_model_with_every_confirmed_label(connect, model, tmp_path):
    (many := tmp_path / "many").mkdir()
    files = [shutil.copy(file, many) for file in digits(range(6), range(3, 28))[0]]
    confirmed = teach_until_killed(model, many, delay=0.2)
    assert 0 < len(confirmed) < len(files)
    assert confirmed.items() <= saved_labels(model, many).items()
    decide(connect(many), "after")  # The lock has died with the server.
