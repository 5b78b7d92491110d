"""Learning from the examples themselves: metric losses, growing a support set, vectors."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import SAMPLE, blobs, digits
from hypothesis import given
from hypothesis import strategies as st

from metadelta import FewShotClassifier, MetaDeltaError
from metadelta.classifier.graph import group_labels
from metadelta.config import Adaptation, Augmentation, Training, View, WorkerConfig, load_config
from metadelta.data.batches import Batch
from metadelta.data.datasets import read_dataset
from metadelta.data.io.chunks import read_all
from metadelta.encoders import build_encoder
from metadelta.encoders.strokes import Upright, are_drawings
from metadelta.training.adaptation import adapt
from metadelta.training.augment import augment
from metadelta.training.growth import grow, train_gan
from metadelta.training.objectives import Histogram, Prototypical

CPU = torch.device("cpu")
STILL = Augmentation(shift=0, zoom=0, flip=False)


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def floats(files):
    return torch.cat(list(read_all(files, (3, 32, 32)))) / 255


def scattered(rows):
    """Six digits, anywhere on a larger sheet."""
    files, labels = digits(range(6), rows)
    shifts = torch.randint(-9, 10, (len(files), 2), generator=seeded()).tolist()
    sheets = F.pad(floats(files), [12] * 4, value=1)
    return [sheet.roll(shift, (1, 2)) for sheet, shift in zip(sheets, shifts, strict=True)], labels


@given(st.integers(0, 999))
def test_the_histogram_loss_is_the_share_of_pairs_in_the_wrong_order(seed):
    features, labels = torch.randn(9, 3, generator=seeded(seed)), torch.arange(9) % 3
    cosines = F.normalize(features) @ F.normalize(features).T
    pairs = [(i, j) for i in range(9) for j in range(i)]
    positive, negative = (
        torch.tensor([cosines[i, j] for i, j in pairs if (labels[i] == labels[j]) == same])
        for same in (True, False)
    )
    excess, bin_width = negative[:, None] - positive, 2 / 199
    least, most = ((excess >= margin).float().mean() for margin in (bin_width, -2 * bin_width))
    assert least - 1e-5 <= Histogram(3, 3, Training())(features, labels) <= most + 1e-5


def test_the_prototypical_loss_leaves_each_image_out_of_its_own_mean():
    features, labels = torch.tensor([[0.0], [1], [3]]), torch.tensor([7, 7, 2])
    expected = F.softplus(torch.tensor([1.0 - 9, 1 - 4])).mean()  # The lone image has no mean.
    assert Prototypical(1, 2, Training())(features, labels) == pytest.approx(
        float(expected), rel=1e-3
    )


@pytest.mark.parametrize("kind", ["perspective", "elastic", "thickness", "erase"])
def test_each_distortion_is_an_images_own_and_keeps_it_recognisable(kind):
    images = floats(digits([0], [0])[0]).expand(8, -1, -1, -1)
    amount = {"perspective": 0.2, "elastic": 0.03, "thickness": 1, "erase": 0.3}[kind]
    distorted = augment(images, replace(STILL, **{kind: amount}), seeded())
    assert len(distorted.sum((1, 2, 3)).unique()) > 4
    assert 0.003 < (distorted - images).abs().mean() < 0.2


def test_the_generator_draws_the_class_that_it_is_asked_for():
    labels = torch.arange(3).repeat(8)
    images = (255 * F.one_hot(labels)).byte()[..., None, None].expand(-1, -1, 4, 4)
    drawn = train_gan(Batch(images, labels), CPU, steps=300).generate(labels)
    assert drawn.mean((2, 3)).argmax(1).equal(labels)


def test_a_support_set_grows_by_copies_and_then_by_the_ratio():
    support = Batch(torch.randint(256, (2, 3, 8, 8), generator=seeded()).byte(), torch.arange(2))
    grown = grow(support, Adaptation(grown=40, generated=0.1), CPU, seconds=0.1)
    assert grown.labels.bincount().tolist() == [22, 22]
    assert grown.images[:2].equal(support.images) and len(grown.images.unique(dim=0)) == 44


def test_adaptation_waits_for_enough_shots_and_stops_when_accuracy_stalls():
    settings = Adaptation(10**6, objective="histogram", layers="all", min_shots=2, patience=10)
    worker = WorkerConfig("perceptron", False, inputs=4, adaptation=settings)
    encoder, support = build_encoder(worker), Batch(torch.eye(4), torch.arange(4))
    assert adapt(encoder, worker, support, View(), CPU, "float32") is encoder
    support = replace(support, labels=torch.arange(4) % 2)
    assert adapt(encoder, worker, support, View(), CPU, "float32") is not encoder


def test_vectors_of_any_units_are_classified_saved_and_added_to(tmp_path):
    few, many = np.arange(3).repeat(8), np.arange(4).repeat(30)
    FewShotClassifier().fit(blobs(few, 1), few).save(tmp_path / "model")
    model = FewShotClassifier.load(tmp_path / "model").add(blobs([3] * 8, 2).tolist(), [3] * 8)
    assert model.score(blobs(many, 3), many) > 0.8
    for bad, message in [
        (np.zeros((1, 5)), "has 5 features, but FewShotClassifier is expecting 24"),
        (np.full((1, 24), np.nan), "contains NaN"),
        (digits([0], [0])[0], r"\.png is an image"),
    ]:
        with pytest.raises(MetaDeltaError, match=message):
            model.predict(bad)


@pytest.mark.parametrize("objective", ["histogram", "prototypical", "classes"])
def test_adapting_improves_on_the_encoder_as_it_was(tmp_path, objective):
    (tmp_path / "mine.yaml").write_text(
        "{decoder: {name: prototypes}, workers: {p: {encoder: perceptron,"
        " adaptation: {always: true, steps: 1, layers: all, learning_rate: 0},"
        " training: {stages: null, learning_rate: 1e-3}}}}"
    )
    labels = np.arange(4).repeat(40)
    before, after = (
        FewShotClassifier(config=tmp_path / "mine.yaml", adapt=adapt)
        .fit(blobs(labels, 1, 1.3), labels)
        .score(blobs(labels, 2, 1.3), labels)
        for adapt in (None, objective)
    )
    assert after > before + 0.03


def test_drawings_are_told_from_photos_and_set_upright():
    assert not are_drawings(floats(read_dataset(SAMPLE / "TEXTURES").files[::8]))
    digit = F.pad(floats(digits([0], [0])[0]), [16] * 4, value=1)
    assert are_drawings(digit) and are_drawings(1 - digit)
    moved = 1 - digit.roll((9, -7), (2, 3))
    torch.testing.assert_close(Upright()(moved), Upright()(digit), atol=1e-3, rtol=0)


@pytest.fixture(scope="module")
def with_challengers(tiny_config, tmp_path_factory):
    """Writes a config with one incumbent, and the encoder for drawings as its challenger."""

    def write(for_drawings, incumbent):
        strokes = load_config().challengers["strokes"]
        strokes = replace(
            strokes, for_drawings=for_drawings, adaptation=replace(strokes.adaptation, steps=3)
        )
        path = tmp_path_factory.mktemp("config") / "config.yaml"
        workers = {"incumbent": incumbent or tiny_config.workers["vit"]}
        replace(tiny_config, workers=workers, challengers={"strokes": strokes}).save(path)
        return path

    return write


@pytest.mark.slow
def test_a_challenger_needs_a_budget_and_held_out_evidence(with_challengers):
    def members(config, budget, shots):
        model = FewShotClassifier(config=config, time_budget=budget).fit(*scattered(range(shots)))
        return list(model.model_.learner.members)

    weak, strong = (with_challengers(False, w) for w in (None, WorkerConfig("strokes")))
    assert members(weak, 100, 28) == ["incumbent", "strokes"]
    assert (
        members(weak, None, 28)
        == members(weak, 100, 1)
        == members(strong, 100, 28)
        == ["incumbent"]
    )


@pytest.mark.slow
def test_one_drawing_a_class_is_enough_with_a_budget(with_challengers, tmp_path):
    model = FewShotClassifier(config=with_challengers(True, None), time_budget=100)
    model.fit(*scattered([0])).save(tmp_path / "model")
    assert FewShotClassifier.load(tmp_path / "model").score(*scattered(range(1, 28))) > 0.7


@pytest.mark.slow
def test_the_scratch_preset_fits_with_no_pretrained_weights():
    model = FewShotClassifier("scratch", time_budget=12).fit(*digits(range(3), range(4)))
    assert not any(member.config.pretrained for member in model.model_.learner.members.values())
    assert model.score(*digits(range(3), range(4, 28))) > 0.7


def clusters(sizes, spread):
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    return F.one_hot(labels, 8) + spread * torch.randn(len(labels), 8, generator=seeded()), labels


def test_clear_groups_of_any_sizes_correct_poor_guesses():
    vectors, labels = clusters([300, 60, 30], spread=0.15)
    guesses = torch.where(torch.arange(len(labels)) % 4 == 0, (labels + 1) % 3, labels)
    assert group_labels(vectors, guesses, 3).equal(labels)


def test_groups_that_are_not_the_classes_are_passed_over():
    vectors, labels = clusters([100, 100, 100], spread=0.15)
    assert group_labels(vectors, torch.arange(300) % 3, 3) is None  # They cut across the guesses.
    assert group_labels(vectors, labels.clamp(max=1), 3) is None  # One class has two.
    assert group_labels(*clusters([100, 100, 100], spread=1), 3) is None  # They run together.


def test_drawings_get_their_encoder_untrained_with_no_budget_and_shaded_objects_do_not(
    with_challengers,
):
    model = FewShotClassifier(config=with_challengers(True, None))
    drawings, labels = scattered([0])
    fitted = model.fit(drawings, labels).model_
    assert list(fitted.learner.members) == ["incumbent", "strokes"]
    assert not fitted.examples.trained_on.any()
    objects = (F.max_pool2d(1 - drawing, 5, stride=1, padding=2) for drawing in drawings)
    shaded = [1 - x * torch.rand(x.shape[1:], generator=seeded()) for x in objects]
    assert list(model.fit(shaded, labels).model_.learner.members) == ["incumbent"]


def test_a_challenger_is_passed_over_where_a_typical_class_has_too_many_examples():
    few = Adaptation(min_shots=2, max_shots=9)
    assert [few.suits(s) for s in ([1, 1], [1, 2], [3, 9, 50], [3, 10, 50])] == [0, 1, 1, 0]
