"""`metadelta serve`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Option

from ..errors import MetaDeltaError
from . import options

_EXTRA_MODULES = ("fastapi", "python_multipart", "uvicorn")


def serve(
    model: options.ModelFile,
    port: Annotated[int, Option(help="0 takes any free port.", min=0, max=65535)] = 8000,
    teach: Annotated[
        Path | None,
        Option(help="Label this folder's photos on the page, and save them in the model."),
    ] = None,
    host: Annotated[
        str, Option(help="The address to listen on. Any but loopback needs the token.")
    ] = "127.0.0.1",
    allow_host: Annotated[
        list[str] | None,
        Option(help="Also answer to this host name. It needs the token too.", metavar="NAME"),
    ] = None,
    token: Annotated[
        str | None,
        Option(
            help="The secret that clients must send.",
            envvar="METADELTA_TOKEN",
            show_default="a random one, if needed",
        ),
    ] = None,
    device: options.Device = None,
    trust: options.Trust = None,
) -> None:
    """Answer over HTTP, with a page to try the model and to teach it."""
    if not all(map(find_spec, _EXTRA_MODULES)):
        raise MetaDeltaError(
            "Serving needs MetaDelta's 'serve' extra. In its folder, run: pip install '.[serve]'"
        )

    import numpy as np

    from ..serving.access import Access
    from ..serving.api import create_app
    from ..serving.model_file import ModelFile
    from ..serving.server import address_of, listening, run
    from ..serving.teaching import Teacher, photos_in
    from .counting import counting

    access = Access.of(host, allow_host or (), token)
    photos = photos_in(teach) if teach else []
    with listening(host, port) as listener:
        served, teacher = ModelFile(model, trust or (), device), None
        served.classifier.predict([np.zeros((8, 8, 3), np.uint8)])  # The first call is slow.
        if photos:
            with counting("Embedding", len(photos)) as progress:
                teacher = Teacher(served, photos, progress)
        app = create_app(served, access, teacher)
        fragment = f"#token={access.token}" if access.token != token else ""
        print(f"Serving {model} at {address_of(listener)}{fragment}", flush=True)
        run(app, listener)
