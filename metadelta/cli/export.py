"""`metadelta export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ..errors import MetaDeltaError
from ..export import is_exported, prepare_libraries
from . import options


def export(
    model: options.ModelFile,
    out: Annotated[Path, Option(help="The ONNX file to write.", metavar="FILE.onnx")],
    int8: Annotated[
        bool, Option("--int8", help="Smaller and faster, but close calls may turn over.")
    ] = False,
    overwrite: options.Overwrite = False,
    trust: options.Trust = None,
) -> None:
    """Write a model as one ONNX file, which runs without torch or MetaDelta."""
    prepare_libraries("onnx", "onnxscript", "onnxruntime")
    if is_exported(model):
        raise MetaDeltaError(f"{model} is exported already. Give a file from 'metadelta fit'.")

    from ..classifier.outputs.destinations import require_apart, reserved
    from ..classifier.storage import load_model
    from ..export.writing import export_model

    require_apart([out], None, model, ())
    with reserved([out], None, overwrite):
        export_model(load_model(model, trust or (), "cpu")[0], out, int8, locked=True)
    print(f"Wrote {out}: {out.stat().st_size / 1e6:.1f} MB")
