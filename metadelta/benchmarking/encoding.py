"""A benchmark's encoders, and the one pass in which they see its images."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from torch import nn

from ..classifier.encoding import new_learner
from ..classifier.settings import is_ready
from ..config import Config, DecoderConfig, View, WorkerConfig
from ..data.io.chunks import Shape, read_all
from ..data.io.images import Picture
from ..encoders import Encoder
from ..errors import MetaDeltaError
from ..features import Features
from ..learner import Learner, Member, load_learner
from ..system.files import saved_learner
from ..training.whitening import whiten

LAST_LAYER = "final"

# Papers run a model whose own size is larger than this, such as DINOv2, at the usual size.
_LARGEST_OWN_SIZE, _USUAL_SIZE = 512, 224


def choose_learner(
    config: Config,
    folder: Path | None,
    encoder: str | nn.Module | None,
    shape: Shape,
    exactly: bool,
) -> Learner:
    """A saved learner, one encoder, or else the config's workers at the sizes that `fit` takes."""
    if folder:
        learner = load_learner(saved_learner(folder), config.plugins)
    elif len(shape) == 1:
        learner = _of_module(nn.Identity(), "the vectors as given", config.decoder, shape)
    elif isinstance(encoder, nn.Module):
        learner = _of_module(encoder, type(encoder).__name__, config.decoder, shape)
    else:
        workers = (
            {"encoder": WorkerConfig(encoder)} if encoder else config.active_workers(shape[-1])
        )
        if not (workers := {name: w for name, w in workers.items() if is_ready(w)}):
            raise MetaDeltaError(
                "There is no pretrained encoder. Train one with 'metadelta run' or "
                "'metadelta pretrain', and give it as the learner."
            )
        learner = new_learner(workers, config, shape, exactly)
        if encoder and not exactly and _sides(learner, "encoder", shape)[0] > _LARGEST_OWN_SIZE:
            member = replace(learner.members["encoder"], views=(View(_USUAL_SIZE),))
            learner = learner.with_members({"encoder": member})
    for name, member in learner.members.items():
        if member.config.adaptation.always:
            raise MetaDeltaError(
                f"{name} trains on every task, and a benchmark embeds each image once. "
                "Use 'metadelta run' with --ways, --shots and --queries."
            )
    return learner.on(config.devices, config.precision, cache_megabytes=0)


def baseline_member(learner: Learner) -> str:
    """The member whose last layer the other methods read: the first that gives it."""
    for name, member in learner.members.items():
        if LAST_LAYER in member.encoder.blocks:
            return name
    raise MetaDeltaError(f"The baselines need a worker with the block {LAST_LAYER!r}. Add it.")


def describe(learner: Learner, name: str, shape: Shape) -> str:
    """A member's encoder, with the sizes at which it sees the images."""
    encoder = learner.members[name].config.encoder
    sides = " and ".join(map(str, _sides(learner, name, shape)))
    text = encoder if len(shape) == 1 else f"{encoder} at {sides} px"
    return f"{text} (not adapted to the tasks)" if learner.members[name].adapts else text


def embed_once(
    learner: Learner,
    names: Sequence[str],
    baseline: str | None,
    pictures: Sequence[Picture],
    shape: Shape,
    progress: Callable[[int], None],
) -> tuple[dict[str, Features], Features | None]:
    """The features of the members in `names`, and the last layer of `baseline`, unwhitened."""
    plain = {name: replace(learner.members[name], whitening=()) for name in names}
    embedding = replace(Learner.fused(plain, learner.decoder), embedder=learner.embedder)
    chunks = []
    for pixels in read_all(pictures, learner.input_shape(shape[-1])):
        chunks.append(embedding.embed(pixels))
        progress(len(pixels))
    features = {name: Features.stack([chunk.pop(name) for chunk in chunks]) for name in names}
    last_layer = None
    if baseline:
        position = list(plain[baseline].encoder.blocks).index(LAST_LAYER)
        last_layer = Features.of(features[baseline].blocks[position])
    whitened = {name: whiten(features[name], learner.members[name].whitening) for name in names}
    return whitened, last_layer


def _of_module(module: nn.Module, name: str, decoder: DecoderConfig, shape: Shape) -> Learner:
    worker = WorkerConfig(name, inputs=shape[0] if len(shape) == 1 else None)
    member = Member(worker, Encoder(module, worker.blocks, worker.inputs), (View(shape[-1]),))
    return Learner.fused({"encoder": member}, decoder)


def _sides(learner: Learner, name: str, shape: Shape) -> list[int]:
    member = learner.members[name]
    return [member.encoder.input_side(view, shape[-1]) for view in member.views]
