import ast

import pytest
from helpers import ROOT, python

# A layer may import only from those before it.
LAYERS = [
    {"__init__", "errors"},
    {"system", "features"},
    {"config"},
    {"data"},
    {"encoders", "decoders"},
    {"training", "ensemble"},
    {"learner"},
    {"budget"},
    {"runtime"},
    {"submission", "harness", "classifier"},
    {"packaging", "benchmarking", "serving", "export"},
    {"cli"},
    {"__main__"},
]
HEIGHTS = {name: height for height, layer in enumerate(LAYERS) for name in layer}


def test_imports_run_one_way():
    package, upward = ROOT / "metadelta", []
    for file in package.rglob("*.py"):
        parts = file.relative_to(package).with_suffix("").parts
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                target = (node.module or "__init__").split(".")[0]
                # The top __init__ holds the version, and names the public classes lazily.
                if HEIGHTS[target] >= HEIGHTS[parts[0]] and parts != ("__init__",):
                    upward.append(f"{file.name} imports {target}")
    assert upward == []


def test_the_watchdog_and_scoring_start_without_torch():
    program = "import sys, metadelta.cli.app, metadelta.cli.programs; print('torch' in sys.modules)"
    assert python("-c", program).stdout.strip() == "False"


@pytest.mark.slow
def test_timm_and_torchvision_wait_for_an_encoder_that_needs_them():
    program = "import sys, metadelta.encoders; print({'timm', 'torchvision'} & set(sys.modules))"
    assert python("-c", program).stdout.strip() == "set()"
