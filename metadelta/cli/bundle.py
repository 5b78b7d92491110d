"""`metadelta bundle` and `metadelta competition`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..errors import MetaDeltaError
from . import options

Out = Annotated[Path, Option(help="The zip to write.")]


def bundle(
    out: Out,
    time_budget: options.TimeBudget = None,
    preset: options.Preset = None,
    config: options.ConfigFile = None,
    protocol: options.Protocol = None,
    tasks: options.Tasks = None,
    test_datasets: Annotated[
        int | None, Option(help="How many the challenge has.", min=1, show_default="10; 1 for 2021")
    ] = None,
    test_images: Annotated[
        int | None,
        Option(help="Distinct images in all test sets.", min=1, show_default="none repeats"),
    ] = None,
    like: Annotated[
        Path | None, Option(help="Take the two figures above from this data folder.")
    ] = None,
    check: Annotated[bool, Option(help="Try the zip on the sample data.")] = True,
    overwrite: options.Overwrite = False,
) -> None:
    """Pack MetaDelta, with its weights, as a challenge submission."""
    from ..config import load_config
    from ..config.checks import check_used_in_runs
    from ..config.loading import written_settings
    from ..data.run_context import TestSize
    from ..harness.ingestion.job import draw_protocol_tasks
    from ..packaging.bundle import SIZE_LIMIT, check_bundle, pack_submission
    from ..packaging.zips import new_zip

    settings = load_config(preset, config, time_budget=time_budget, protocol=protocol, tasks=tasks)
    check_used_in_runs(settings, written_settings(config), str(config))
    if like and (test_datasets or test_images):
        raise MetaDeltaError(
            "--like takes the place of --test-datasets and --test-images. Give one."
        )
    if like:
        size = TestSize.of(
            draw_protocol_tasks(like, settings.protocol, settings.tasks, settings.seed)[1]
        )
    else:
        size = TestSize.expected(settings.protocol, settings.tasks, test_datasets, test_images)
    with new_zip(out, overwrite) as archive:
        packed = pack_submission(archive, settings, size)
    print(
        f"Wrote {out} ({out.stat().st_size / 1e6:.0f} MB), which plans for {size.tasks:,} tasks on "
        f"{size.distinct_images:,} distinct images within {settings.time_budget:,.0f} s."
    )
    if out.stat().st_size > SIZE_LIMIT:
        print(f"Warning: CodaLab's default limit is {SIZE_LIMIT / 1e6:.0f} MB.", file=sys.stderr)
    if check:
        print("Checking it on the sample data...", flush=True)
        results = check_bundle(out, packed)
        print(f"It ran offline, and scored {100 * results.score()[0]:.1f}.")


def competition(
    data: Annotated[Path, Argument(help="Data in the challenge layout.")],
    out: Out,
    docker_image: Annotated[
        str, Option(help="A published image with MetaDelta's libraries, such as our Dockerfile's.")
    ],
    title: str = "Few-shot image classification",
    time_budget: Annotated[int, Option(help="Seconds for each submission.", min=1)] = 7200,
    protocol: options.Protocol = None,
    tasks: options.Tasks = None,
    seed: options.Seed = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Pack the harness and a data folder as a Codabench competition."""
    from ..config import load_config
    from ..packaging.competition import Competition, pack_competition
    from ..packaging.zips import new_zip

    rules = load_config(protocol=protocol, tasks=tasks, seed=seed)
    with new_zip(out, overwrite) as archive:
        pack_competition(
            archive,
            Competition(
                data, title, docker_image, rules.protocol, rules.tasks, rules.seed, time_budget
            ),
        )
    print(f"Wrote {out}. Read its terms.md and overview.md before you upload it.")
