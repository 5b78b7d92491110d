"""Python imports this at start. It installs the simulated cards as soon as torch is imported."""

import json
import os
import sys
from contextlib import ExitStack
from importlib.machinery import PathFinder
from pathlib import Path

_for_good = ExitStack()


class _AfterTorch:
    def find_spec(self, name, path=None, target=None):
        if name != "torch":
            return None
        spec = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_install(module):
            execute(module)
            sys.path.append(str(Path(__file__).parent))  # A worker takes its parent's path.
            from cards import Cards

            _for_good.enter_context(Cards(**json.loads(os.environ["SIMULATED_CARDS"])).installed())

        spec.loader.exec_module = execute_and_install
        return spec


if __name__ == "sitecustomize" and "SIMULATED_CARDS" in os.environ:
    sys.meta_path.insert(0, _AfterTorch())
