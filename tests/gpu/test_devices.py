"""Finding devices, and carrying on when a card is old, broken or short of memory."""

import numpy as np
import pytest
import torch
from gpu.learners import IMAGES, LABELS, answer, tiny_learner

from metadelta.config import View
from metadelta.encoders import FrozenEncoder
from metadelta.errors import MetaDeltaError
from metadelta.learner.embedder import MemberFailed
from metadelta.system.devices import ShrinkingBatch, find_devices, gpu_faults, leave_out_gpu
from metadelta.system.provenance import provenance

pytestmark = pytest.mark.filterwarnings("ignore:The GPU")


@pytest.mark.parametrize("count", [1, 2, 4, 8])
def test_every_card_shares_the_embedding(simulate, count):
    expected = answer(tiny_learner().on(["cpu"]))
    simulate(count)
    learner = tiny_learner()
    assert find_devices() == [f"cuda:{index}" for index in range(count)]
    np.testing.assert_allclose(answer(learner), expected, atol=1e-3)


def test_an_old_driver_leaves_the_cpu(simulate):
    simulate(2, old_driver=True)
    assert find_devices() == ["cpu"] and provenance()["hardware"]["gpus"] == []
    with pytest.raises(MetaDeltaError, match="update NVIDIA's driver"):
        find_devices(["0"])


def test_a_broken_card_is_left_out_or_refused(simulate):
    simulate(3, broken=0)
    with pytest.warns(UserWarning, match="cuda:0 cannot be used: CUDA error"):
        assert find_devices() == ["cuda:1", "cuda:2"]
    assert find_devices(["0", "2"]) == ["cuda:2"]
    with pytest.raises(MetaDeltaError, match="cuda:0 cannot be used"):
        find_devices(["cuda"])
    hardware = provenance()["hardware"]
    assert "cannot be used" in hardware["gpus"][0]
    assert not hardware["tf32"] and hardware["deterministic_convolutions"]


def test_a_card_that_is_too_old_names_the_fix(simulate):
    simulate()
    leave_out_gpu("cuda:0", RuntimeError("CUDA error: no kernel image is available\nMore."))
    assert find_devices() == ["cpu"]
    with pytest.raises(MetaDeltaError, match="Install a build of torch"):
        find_devices(["0"])


def test_choosing_the_cpu_touches_no_card(simulate):
    simulate(2)
    answer(tiny_learner().on(["cpu"]))
    assert not gpu_faults and "tf32" not in provenance()["hardware"]


@pytest.mark.parametrize("adapts", [False, True])
@pytest.mark.parametrize("broken", [0, 1])
def test_a_card_that_breaks_within_a_task_changes_no_answer(simulate, broken, adapts):
    cards, learner = simulate(2), tiny_learner(adapts)
    expected = answer(learner.on(["cpu"]))
    predictor = learner.fit(IMAGES[:8], LABELS[:8])
    cards.broken = broken
    np.testing.assert_allclose(predictor.predict(IMAGES[8:], True), expected, atol=1e-3)
    np.testing.assert_allclose(answer(learner), expected, atol=1e-3)


def test_the_last_card_is_not_left_out(simulate):
    cards, learner = simulate(), tiny_learner().on(["0"])
    cards.broken = 0
    with pytest.raises(MemberFailed, match="ECC error"):
        answer(learner)


def test_a_card_short_of_memory_takes_smaller_batches(simulate):
    simulate(short=0, short_bytes=300_000)
    encoder, views = tiny_learner().members["vit"].encoder, (View(32),)
    assert IMAGES.float().nbytes > 300_000
    features = [FrozenEncoder(encoder, d, "float32")(IMAGES, views).flat() for d in ("cpu", "cuda")]
    torch.testing.assert_close(*features)


@pytest.mark.parametrize(
    "message",
    [
        "CUDA error: out of memory",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "GET was unable to find an engine to execute this computation",
        "Unable to find a valid cuDNN algorithm to run convolution",
        "MPS backend out of memory (MPS allocated: 9.0 GB)",
    ],
)
def test_every_librarys_lack_of_memory_halves_the_batch(message):
    def work(size):
        if size > 2:
            raise RuntimeError(message)
        return size

    assert ShrinkingBatch().run(work, 8) == 2


@pytest.mark.parametrize(
    ("count", "gigabytes", "chunk"), [(0, 0, 128), (1, 4, 128), (1, 16, 512), (8, 80, 2048)]
)
def test_chunks_are_sized_to_the_cards(simulate, count, gigabytes, chunk):
    simulate(count, gigabytes=gigabytes)
    assert tiny_learner().embedder.chunk_size == chunk


@pytest.mark.parametrize("adapts", [False, True])
@pytest.mark.parametrize("decoder", ["self_training", "gaussian_ridge", "optimal_transport"])
def test_mps_needs_neither_float64_nor_pinned_memory(simulate, decoder, adapts):
    simulate(0, mps=True)
    learner = tiny_learner(adapts, decoder)
    assert find_devices() == ["cpu"]
    np.testing.assert_allclose(answer(learner.on(["mps"])), answer(learner), atol=1e-2)
