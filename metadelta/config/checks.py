"""Refusing settings that are each well formed, but that together could not take effect.

These checks look at what the user wrote. Saved learners and configs are not held to them.
"""

from pathlib import Path
from typing import Any

from ..errors import MetaDeltaError
from .plugins import is_plugin
from .settings import NETWORKS_WITHOUT_WEIGHTS, WORKER_GROUPS, Config, Views, WorkerConfig

# The planner reads these, so they count for nothing once a plan is given.
_PLANNED = {"levels", "gpu_levels", "whitening_images", "min_image_size", "max_image_size"}
_PLANNED_TRAINING = {"min_batches", "max_batches"}
_PLANNED_VALIDATION = {"max_images", "max_tasks"}
_READ_FOR_TAILS = {"layers", "steps", "always", "min_shots", "max_shots"}


def check_workers(config: Config, written: dict[str, Any], source: str) -> None:
    """`written` is the part of the config that the user wrote."""
    for group in WORKER_GROUPS:
        for name, settings in written.get(group, {}).items():
            if settings and (problem := _problem(getattr(config, group)[name], settings, group)):
                raise MetaDeltaError(f"{source}: in {group}.{name}, {problem}")
    for name, plan in config.plan.workers.items() if config.plan and "plan" in written else ():
        if _is_sized_twice(plan.views):
            raise MetaDeltaError(f"{source}: in plan.workers.{name}, give a size or a scale.")


def check_plan(config: Config, source: str) -> None:
    """A plan says which workers take part."""
    if config.plan and len(config.plan.workers) > (config.max_workers or len(config.workers)):
        raise MetaDeltaError(
            f"{source}: the plan has {len(config.plan.workers)} workers, so it cannot keep to "
            f"{config.max_workers} (max_workers, or --workers). Set 'plan: null' to plan again."
        )


def check_inherited_plan(base: dict[str, Any], change: dict[str, Any], source: str) -> None:
    """A file that extends a config with a plan cannot change what that plan has settled."""
    if not base.get("plan") or "plan" in change:
        return
    settled = [
        f"validation.{key}" for key in _PLANNED_VALIDATION & set(mapping_at(change, "validation"))
    ]
    for name, worker in mapping_at(change, "workers").items():
        keys = _PLANNED & set(mapping_at(worker))
        keys |= {
            f"training.{key}" for key in _PLANNED_TRAINING & set(mapping_at(worker, "training"))
        }
        settled += [f"workers.{name}.{key}" for key in keys]
        if worker and name not in mapping_at(base, "plan", "workers"):
            settled.append(f"workers.{name}")
    if settled:
        raise MetaDeltaError(
            f"{source}: {min(settled)} has no effect under the plan that the file inherits. "
            "Add 'plan: null' to plan again."
        )


def check_used_in_runs(config: Config, written: dict[str, Any], source: str) -> None:
    """Refuse the written settings that only `fit` reads, for the commands that meta-train."""
    for key in ("challengers", "lifelong"):
        if key in written and getattr(config, key):
            raise MetaDeltaError(f"{source}: {key} is for 'metadelta fit' alone. Remove it.")
    for name, worker in config.workers.items():
        training = mapping_at(written, "workers", name, "training")
        if training and "max_batches" not in training and not worker.training.max_batches:
            raise MetaDeltaError(
                f"{source}: workers.{name}.training.{min(training)} has no effect, since the "
                "worker inherits 'max_batches: 0'. Set training.max_batches too."
            )


def _problem(worker: WorkerConfig, written: dict[str, Any], group: str) -> str | None:
    adaptation = written.get("adaptation", {})
    levels = worker.on_gpu().levels
    if {"levels", "gpu_levels"} & set(written) and any(map(_is_sized_twice, levels)):
        return "a view has both a size and a scale. Keep one."
    if not worker.takes(worker.min_image_size):
        return "min_image_size is above max_image_size."
    has_none = worker.encoder in NETWORKS_WITHOUT_WEIGHTS and not worker.weights
    if written.get("pretrained") and has_none:
        return f"{worker.encoder} has no pretrained weights. Give weights, or remove 'pretrained'."
    if (
        worker.weights
        and {"weights", "pretrained"} & set(written)
        and Path(worker.weights).is_file()
    ):
        if is_plugin(worker.encoder):
            return "a weights file is for a timm model. Load it in your encoder's own code."
        if not worker.pretrained:
            return "the weights file is not read with 'pretrained: false'. Remove one."
    if (
        idle := {"reuse", "tokens"} & set(mapping_at(written, "training"))
    ) and not worker.training.tuned_weight:
        return f"training.{min(idle)} has no effect without training.tuned_weight."
    if adaptation and not worker.adaptation.steps and "steps" not in adaptation:
        return f"adaptation.{min(adaptation)} has no effect without adaptation.steps."
    if worker.adaptation.layers == "tail" and (idle := set(adaptation) - _READ_FOR_TAILS):
        return f"adaptation.{min(idle)} has no effect on a tail. Set it under training."
    if adaptation.get("generated") and not worker.adaptation.grown:
        return "adaptation.generated has no effect without adaptation.grown."
    if group == "challengers" and written.get("gpu_levels"):
        return "gpu_levels has no effect. It is for workers."
    if group == "workers" and written.get("for_drawings"):
        return "for_drawings has no effect. It is for challengers."
    return None


def _is_sized_twice(views: Views) -> bool:
    return any(view.size and view.scale for view in views)


def mapping_at(settings: Any, *keys: str) -> dict[str, Any]:
    """The mapping under these keys, or an empty one. Wrong types are refused later, by name."""
    for key in keys:
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings if isinstance(settings, dict) else {}
