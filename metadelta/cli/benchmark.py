"""`metadelta benchmark`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from . import options


def benchmark(
    data: Annotated[
        Path, Argument(help="Class folders, a CSV or a .npz archive. All are test classes.")
    ],
    ways: Annotated[int, Option(help="Classes in a task.")] = 5,
    shots: Annotated[
        list[int] | None,
        Option(help="Labelled images a class. Repeat it for more columns.", show_default="1 and 5"),
    ] = None,
    queries: Annotated[int, Option(help="Test images a class.")] = 15,
    tasks: Annotated[int, Option(help="Tasks for each number of shots.")] = 600,
    skewed: Annotated[
        bool, Option("--skewed", help="Draw the queries in random class proportions.")
    ] = False,
    seed: Annotated[int | None, Option(help="Seeds the tasks.", show_default="93")] = None,
    method: Annotated[
        list[str] | None,
        Option(
            help="metadelta, protonet, simpleshot, linear_head, mct, metadelta++, tim, pt_map, "
            "or your decoder as module:name. Repeat it for more rows.",
            metavar="NAME",
            show_default="all",
        ),
    ] = None,
    preset: Annotated[str | None, Option(help="default, fast or large.", metavar="NAME")] = None,
    config: options.ConfigFile = None,
    learner: Annotated[Path | None, Option(help="Use a meta-trained learner's encoders.")] = None,
    encoder: Annotated[
        str | None, Option(help="One timm encoder for every method.", metavar="NAME")
    ] = None,
    image_size: Annotated[
        int | None,
        Option(help="The side at which images are seen.", show_default="each encoder's best"),
    ] = None,
    out: Annotated[Path | None, Option(help="A .csv, .md or .tex file for the table.")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Score MetaDelta and published baselines on the same N-way K-shot tasks."""
    from ..benchmarking import api
    from ..benchmarking.results import require_table_file
    from .counting import counting
    from .tables import print_table

    if out:
        require_table_file(out, overwrite)
    result = api.benchmark(
        data,
        ways=ways,
        shots=shots or (1, 5),
        queries=queries,
        tasks=tasks,
        skewed=skewed,
        seed=seed,
        methods=method or None,
        preset=preset,
        config=config,
        learner=learner,
        encoder=encoder,
        image_size=image_size,
        progress=counting,
    )
    print_table(result.table())
    print(*result.notes, sep="\n")
    if out:
        result.save(out, overwrite)
        print(f"Wrote {out}.")
