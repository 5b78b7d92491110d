"""The ranking of examples by how wrong they look."""

import numpy as np
import torch
import torch.nn.functional as F
from helpers import blobs, digits

from metadelta import FewShotClassifier
from metadelta.classifier import duplicates
from metadelta.classifier.review import _scores_despite_wrong_labels


def test_noise_and_a_copy_with_another_label_come_first(strokes_config):
    files, labels = digits([0, 2, 3], range(10))
    noise = np.random.default_rng(0).integers(256, size=(28, 28), dtype=np.uint8)
    lone = digits([5], [0])[0][0]
    model = FewShotClassifier(config=strokes_config)
    model.fit([*files, noise, files[0].read_bytes(), lone], [*labels, labels[0], labels[-1], "9"])
    ranked = model.review().examples
    top = {example.image: example for example in ranked[:4]}
    assert len(ranked) == 33 and {"image 30", str(files[0])} <= set(top)
    assert (top["image 31"].copy_of, top["image 31"].looks_like) == (str(files[0]), labels[0])
    assert (ranked[-1].image, ranked[-1].doubt, ranked[-1].looks_like) == (str(lone), None, None)


def test_an_example_that_is_far_from_every_class_is_an_outlier():
    labels = np.arange(3).repeat(10)
    rows = blobs(labels, 1, 0.5)
    rows[4] = blobs([3], 2, 5)
    first = FewShotClassifier().fit(rows, labels).review().examples[0]
    assert (first.image, first.is_outlier) == ("image 4", True)


def test_a_wrong_label_among_vectors_comes_first():
    labels = np.arange(4).repeat(8)
    rows, labels[3] = blobs(labels, 1, 0.5), 2
    first = FewShotClassifier().fit(rows, labels).review().examples[0]
    assert (first.image, first.label, first.looks_like) == ("image 3", 2, 0)


def test_a_class_is_not_doubted_for_being_large_or_small():
    truth = torch.arange(3).repeat_interleave(torch.tensor([100, 4, 4]))
    noise = torch.randn(108, 60, generator=torch.Generator().manual_seed(0))
    vectors, labels = F.normalize(5 * torch.eye(60)[truth] + noise), truth.clone()
    labels[0], labels[100] = 1, 0
    own = _scores_despite_wrong_labels(vectors, labels).softmax(1)[range(108), labels]
    assert set(own.argsort()[:2].tolist()) == {0, 100}


def test_the_trees_find_near_copies_among_many():
    random = torch.Generator().manual_seed(0)
    originals = torch.randn(1500, 256, generator=random)
    copies = originals + 0.25 * torch.randn(1500, 256, generator=random)  # A cosine of 0.97.
    closest = duplicates._closest_earlier(F.normalize(torch.cat([originals, copies])), random)
    assert (closest[1500:] == torch.arange(1500)).double().mean() > 0.995
