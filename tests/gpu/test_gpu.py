import pytest
import torch
from helpers import SAMPLE

from metadelta.config import Adaptation, Training, View, WorkerConfig
from metadelta.data.batches import Batch
from metadelta.decoders import DECODERS
from metadelta.encoders import FrozenEncoder, build_encoder
from metadelta.features import Features
from metadelta.learner.pretraining import Pretraining, pretrain
from metadelta.training.growth import grow
from metadelta.training.loop import Trainer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

IMAGES = torch.randint(256, (8, 3, 32, 32), generator=torch.Generator().manual_seed(0)).byte()


@pytest.mark.parametrize("precision", ["auto", "float16"])
def test_features_match_the_cpus(precision):
    encoder = build_encoder(WorkerConfig("test_vit", False, blocks={"final": 1, "centre.2": 1}))
    exact = FrozenEncoder(encoder, "cpu", "float32")(IMAGES, (View(32),)).flat()
    quick = FrozenEncoder(encoder, "cuda", precision)(IMAGES, (View(32),)).flat()
    assert torch.cosine_similarity(exact, quick).min() > 0.99


@pytest.mark.parametrize("precision", ["auto", "float16"])
@pytest.mark.parametrize("objective", ["classes", "contrastive"])
def test_mixed_precision_training_lowers_the_loss(objective, precision):
    encoder, settings = (
        build_encoder(WorkerConfig("conv4")),
        Training(objective, None, learning_rate=1e-3),
    )
    loop = Trainer(
        encoder,
        settings,
        view=View(32),
        classes=4,
        batches=60,
        device=torch.device("cuda"),
        precision=precision,
        seed=0,
    )
    losses = [loop.learn([Batch(IMAGES, torch.arange(4).repeat(2))])[0] for _ in range(60)]
    assert sum(losses[-10:]) < sum(losses[:10])


@pytest.mark.parametrize("name", DECODERS)
def test_decoders_answer_as_on_the_cpu(name):
    features, labels = Features.of(IMAGES.flatten(1) / 255), torch.tensor([0, 1])
    on_gpu = features.to("cuda")
    answer = DECODERS[name](on_gpu[:2], labels.cuda(), on_gpu[2:], True)
    assert answer.is_cuda
    torch.testing.assert_close(
        answer.cpu(), DECODERS[name](features[:2], labels, features[2:], True), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("objective", ["classes", "histogram"])
def test_pretraining_learns_from_data_that_stay_on_the_gpu(objective, tmp_path):
    request = Pretraining(SAMPLE / "DIGITS", tmp_path, "resnet18", objective=objective, flip=False)
    assert pretrain(request)[-1].top1 > 0.6


def test_a_support_set_grows_with_a_gan_on_the_gpu():
    settings = Adaptation(grown=64, generated=0.25)
    grown = grow(Batch(IMAGES, torch.arange(8) % 2), settings, torch.device("cuda"), seconds=2)
    assert grown.images.is_cpu and grown.labels.bincount().tolist() == [40, 40]
