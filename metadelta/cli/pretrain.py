"""`metadelta pretrain`."""

import math
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

_PLOT = "curves.svg"


def pretrain(
    data: Annotated[
        Path, Argument(help="Class folders, a CSV of file and label, or a .npz archive of x and y.")
    ],
    out: Annotated[Path, Option(help="The folder to write.")],
    model: Annotated[
        str,
        Option(
            help="lenet5, alexnet, vgg16, vgg19, googlenet, resnet18, resnet34, conv4; "
            "perceptron for vectors; or any encoder's name."
        ),
    ] = "resnet18",
    recipe: Annotated[str, Option(help="one_cycle, article or long.")] = "one_cycle",
    objective: Annotated[
        str, Option(help="classes, histogram, prototypical or contrastive.")
    ] = "classes",
    validation: Annotated[
        Path | None, Option(help="Held-out examples.", show_default="a tenth of DATA")
    ] = None,
    epochs: Annotated[float | None, Option(min=0.01, show_default="the recipe's")] = None,
    time_budget: Annotated[
        float | None,
        Option(help="Seconds from start to exit. The schedule shrinks to fit.", metavar="SECONDS"),
    ] = None,
    patience: Annotated[
        int | None, Option(min=1, help="Stop after so many rounds with no gain, and keep the best.")
    ] = None,
    image_size: Annotated[int, Option(min=16, max=1024)] = 32,
    flip: Annotated[bool, Option(help="Mirror images at random. Not for writing.")] = True,
    resume: Annotated[bool, Option("--resume", help="Carry on an interrupted training.")] = False,
    device: Annotated[
        str | None, Option(help="Such as 'cpu', '1' or 'mps'.", show_default="a GPU, else the CPU")
    ] = None,
    seed: Annotated[int, Option(min=0)] = 0,
) -> None:
    """Train an encoder from scratch."""
    from ..budget.allowances import EXIT_SECONDS, SAVING_SECONDS
    from ..harness.scoring.charts import training_curves
    from ..learner import pretraining
    from ..system.files import write_text
    from ..system.processes import process_start_time
    from ..training.pretrain.pretrainer import Point

    def show(point: Point) -> None:
        accuracy = f"top-1 {100 * point.top1:.1f}, top-5 {100 * point.top5:.1f}"
        print(f"Epoch {point.epochs:.2f}: loss {point.loss:.3f}, {accuracy}", flush=True)

    budget = math.inf if time_budget is None else time_budget - SAVING_SECONDS - EXIT_SECONDS
    request = pretraining.Pretraining(
        data,
        out,
        model=model,
        recipe=recipe,
        objective=objective,
        validation=validation,
        epochs=epochs,
        patience=patience,
        image_size=image_size,
        flip=flip,
        deadline=process_start_time() + budget,
        resume=resume,
        devices=[device] if device else [],
        seed=seed,
    )
    curve = pretraining.pretrain(request, show)
    write_text(out / _PLOT, training_curves({model: list(map(vars, curve))}))
    print("On all the validation images:")
    show(curve[-1])
    print(f"Wrote {out}")
