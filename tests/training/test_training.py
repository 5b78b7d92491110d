import math
from dataclasses import replace

import pytest
import torch

from metadelta.config import Adaptation, Augmentation, Training, View, WorkerConfig
from metadelta.data.batches import Batch
from metadelta.encoders import FrozenEncoder, build_encoder
from metadelta.errors import MetaDeltaError
from metadelta.features import Features
from metadelta.training.adaptation import adapt
from metadelta.training.augment import augment
from metadelta.training.loop import Trainer, rate_factor
from metadelta.training.objectives import ClassesAndRotation, Contrastive
from metadelta.training.whitening import fit_whitening, whiten

CPU, VIEW = torch.device("cpu"), View(32)
STILL = Augmentation(shift=0, zoom=0, flip=False)


def noise(count, size=32):
    return torch.randint(
        256, (count, 3, size, size), generator=torch.Generator().manual_seed(0)
    ).byte()


def untrained(name, **settings):
    return build_encoder(WorkerConfig(name, pretrained=False, **settings))


def trainer(encoder, batches=1, **settings):
    settings = Training(augmentation=STILL, **settings)
    return Trainer(
        encoder,
        settings,
        view=VIEW,
        classes=4,
        batches=batches,
        device=CPU,
        precision="float32",
        seed=0,
    )


def changed(before, after):
    return {
        key
        for key, value in before.state_dict().items()
        if not value.equal(after.state_dict()[key])
    }


@pytest.mark.parametrize(
    "name",
    [
        "test_convnext",
        "test_vit",
        "test_resnet",
        "test_efficientnet",
        "test_nfnet",
        "mixer_s32_224",
        "levit_128s",
    ],
)
def test_any_timm_encoder_gives_timms_own_features(name):
    encoder, images = untrained(name), noise(2, 64)
    model = encoder.network.model
    settings = model.pretrained_cfg
    large = (
        torch.nn.functional.interpolate(images, settings["input_size"][1:], mode="bicubic") / 255
    )
    mean, deviation = (torch.tensor(settings[key]).view(3, 1, 1) for key in ("mean", "std"))
    features = FrozenEncoder(encoder, "cpu", "float32")(images, (View(),))
    torch.testing.assert_close(
        features.flat(), model((large - mean) / deviation), atol=1e-3, rtol=1e-3
    )


def test_a_flipped_view_makes_features_blind_to_flips():
    embed, images = FrozenEncoder(untrained("test_convnext"), "cpu", "float32"), noise(2)
    both = (VIEW, replace(VIEW, flip=True))
    torch.testing.assert_close(embed(images, both).flat(), embed(images.flip(3), both).flat())
    assert not torch.allclose(embed(images, (VIEW,)).flat(), embed(images.flip(3), (VIEW,)).flat())


@pytest.mark.parametrize(
    ("worker", "message"),
    [
        (WorkerConfig("resnet17"), "Unknown encoder 'resnet17'"),
        (WorkerConfig("test_resnet.no_such_tag"), "Cannot get the weights of test_resnet"),
        (WorkerConfig("test_resnet", weights="gone.pt"), "no weights file"),
        (WorkerConfig("test_resnet", False, blocks={"token.1": 1}), "has no block 'token.1'"),
    ],
)
def test_wrong_encoders_are_named(worker, message):
    with pytest.raises(MetaDeltaError, match=message):
        build_encoder(worker)


@pytest.mark.parametrize(
    ("name", "stages", "trained"),
    [
        ("test_resnet", 2, {"layer3", "layer4"}),
        ("test_convnext", 1, {"stages.3", "head"}),
        ("test_vit", 1, {"blocks.5", "norm"}),
    ],
)
def test_only_the_chosen_stages_train(name, stages, trained):
    encoder = untrained(name)
    loop = trainer(encoder, stages=stages)
    for _ in range(2):
        loop.learn([Batch(noise(4), torch.arange(4))])[0]
    keys = [key.removeprefix("network.model.") for key in changed(untrained(name), encoder)]
    assert {
        next((part for part in trained if key.startswith(part)), key) for key in keys
    } == trained


@pytest.mark.parametrize("objective", ["classes", "contrastive"])
def test_training_fits_a_batch(objective):
    loop = trainer(untrained("conv4"), objective=objective, stages=None, learning_rate=1e-3)
    batch = Batch(noise(8), torch.arange(4).repeat(2))
    losses = [loop.learn([batch])[0] for _ in range(25)]
    assert losses[-1] < losses[0] / 3


def test_each_image_comes_in_four_rotations():
    objective, images = ClassesAndRotation(5, 7, Training()), noise(2).float()
    turned, targets = objective.prepare(images, torch.tensor([6, 2]), None)
    assert targets.tolist() == [[label, turn] for label in (6, 2) for turn in range(4)]
    assert turned[5].equal(images[1].rot90(1, (1, 2)))
    assert objective(torch.ones(8, 5), targets).item() == pytest.approx(math.log(7) + math.log(4))


def test_contrastive_loss_by_hand():
    # Each image has its partner at cosine 1, and two strangers at cosine 0.
    loss = Contrastive(2, 2, Training())(
        torch.eye(2).repeat(2, 1).double(), torch.tensor([0, 1, 0, 1])
    )
    assert loss.item() == pytest.approx(math.log(1 + 2 * math.exp(-10)))


def test_running_out_of_memory_halves_the_batch_and_changes_nothing_else():
    def train(room):
        encoder, sizes = untrained("test_convnext"), []

        def allocate(_, inputs):
            if len(inputs[0]) > room:
                raise torch.cuda.OutOfMemoryError
            sizes.append(len(inputs[0]))

        encoder.register_forward_pre_hook(allocate)
        loop = trainer(encoder)
        return [loop.learn([Batch(noise(4), torch.arange(4))])[0] for _ in range(3)], max(sizes)

    (roomy, whole), (tight, part) = train(99), train(5)
    assert (whole, part) == (16, 4)
    assert tight == pytest.approx(roomy, abs=1e-4)


def test_one_cycle_rises_then_falls():
    factors = [rate_factor("one_cycle", progress) for progress in (0, 0.05, 0.1, 0.55, 1)]
    assert factors == pytest.approx([0, 0.5, 1, 0.5, 0])


def test_augmentation_does_only_what_is_asked():
    images, random = noise(16) / 255, torch.Generator().manual_seed(0)
    torch.testing.assert_close(augment(images, STILL, random), images)
    flipped = augment(images, replace(STILL, flip=True), random)
    same, mirrored = (
        (flipped - other).abs().amax((1, 2, 3)) < 1e-4 for other in (images, images.flip(3))
    )
    assert (same ^ mirrored).all() and same.any() and mirrored.any()


def test_adaptation_tunes_a_copy_and_only_its_normalisation():
    encoder = untrained("test_resnet")
    worker = WorkerConfig("test_resnet", adaptation=Adaptation(steps=2, images=8))
    adapted = adapt(encoder, worker, Batch(noise(3), torch.arange(3)), VIEW, CPU, "float32")
    assert not changed(untrained("test_resnet"), encoder)
    modules = dict(encoder.named_modules())
    tuned = [key.rpartition(".") for key in changed(encoder, adapted)]
    assert {(type(modules[owner]).__name__, part) for owner, _, part in tuned} == {
        ("BatchNorm2d", "weight"),
        ("BatchNorm2d", "bias"),
    }


def test_whitening_damps_what_varies_within_classes():
    random = torch.Generator().manual_seed(0)
    labels = torch.arange(20).repeat(10)
    vectors = torch.randn(20, 32, generator=random)[labels]
    vectors[:, 0] = 2 * torch.randn(200, generator=random)
    matrices = fit_whitening(Features.of(vectors), labels)
    lengths = whiten(Features.of(torch.eye(32)), matrices).flat().norm(dim=1)
    assert lengths[0] < 0.3 and lengths[1:].min() > 0.9
