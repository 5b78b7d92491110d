"""The fast path gives the encoder's own features: folded exactly, and in int8 closely."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from metadelta import MetaDeltaError
from metadelta.config import View, WorkerConfig
from metadelta.encoders import Encoder, FrozenEncoder, build_encoder, int8
from metadelta.encoders.folding import folded_copy

VIEWS = (View(64),)
IMAGES = torch.randint(256, (5, 3, 64, 64), generator=torch.Generator().manual_seed(0)).byte()

needs_int8 = pytest.mark.skipif(not int8.has_int8(torch.device("cpu")), reason="no int8 kernels")


def with_statistics(encoder):
    torch.manual_seed(0)
    for norm in norms_of(encoder):
        for tensor in (norm.running_mean, norm.running_var, norm.weight.data, norm.bias.data):
            tensor.uniform_(0.5, 1.5)
    return encoder.eval()


def norms_of(encoder):
    return [module for module in encoder.modules() if isinstance(module, nn.BatchNorm2d)]


class SkipsItsNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.norm = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)

    def forward(self, images):
        maps = self.convolution(images)
        return (maps + self.norm(maps)).mean((2, 3))


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "conv4"])
def test_folding_takes_out_batch_norms_and_keeps_the_features(name):
    encoder = with_statistics(build_encoder(WorkerConfig(name, pretrained=False)))
    folded = folded_copy(encoder)
    # The stem of test_resnet is a sequence of convolutions, which its norm follows as a whole.
    assert len(norms_of(encoder)) > len(norms_of(folded)) == (name == "test_resnet")
    found, wanted = (each.features(IMAGES, VIEWS).flat() for each in (folded, encoder))
    assert (found - wanted).norm() < 1e-4 * wanted.norm()


def test_a_convolution_whose_output_is_used_twice_is_not_folded():
    encoder = with_statistics(Encoder(SkipsItsNorm(), {"final": 1}))
    found = FrozenEncoder(encoder, "cpu", "float32")(IMAGES, VIEWS).flat()
    assert torch.allclose(found, encoder.features(IMAGES, VIEWS).flat(), atol=1e-5)


@needs_int8
@given(st.integers(0, 99), st.sampled_from([1e-3, 1, 1e4]), st.booleans())
def test_an_int8_layer_is_close_for_tokens_of_any_size(seed, size, has_bias):
    torch.manual_seed(seed)
    layer, tokens = nn.Linear(64, 96, has_bias), size * (torch.randn(2, 7, 64) + seed % 3)
    tokens[0, 0], tokens[0, 1] = 0, size  # Neither of these has a range.
    found, wanted = int8.Int8Linear(layer)(tokens), layer(tokens)
    assert ((found - wanted).norm(dim=2) <= 0.02 * wanted.norm(dim=2) + 1e-5).all()


@needs_int8
def test_the_largest_products_do_not_overflow():
    layer, tokens = nn.Linear(64, 64), torch.ones(1, 2, 64)
    nn.init.ones_(layer.weight)
    tokens[..., 0] = 0
    assert torch.allclose(int8.Int8Linear(layer)(tokens), layer(tokens), rtol=1e-4)


@needs_int8
def test_int8_features_are_close_and_do_not_depend_on_the_batch():
    encoder = build_encoder(WorkerConfig("test_vit3", pretrained=False))
    exact, rounded = (FrozenEncoder(encoder, "cpu", kind) for kind in ("float32", "int8"))
    found, wanted = rounded(IMAGES, VIEWS).flat(), exact(IMAGES, VIEWS).flat()
    assert not torch.equal(found, wanted) and F.cosine_similarity(found, wanted).min() > 0.999
    alone = rounded(IMAGES[2:3], VIEWS).flat()
    assert (alone - found[2]).norm() < 0.1 * (wanted[2] - found[2]).norm()


def test_without_int8_kernels_auto_is_exact_and_int8_is_refused(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    assert not int8.uses_int8(torch.device("cpu"), "auto")
    with pytest.raises(MetaDeltaError, match="int8 needs an x86 CPU"):
        int8.uses_int8(torch.device("cpu"), "int8")
