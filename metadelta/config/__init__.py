"""Settings, their checks, and the presets."""

from .loading import load_config, preset_names, stated_settings
from .schema import Count, Positive
from .settings import (
    Adaptation,
    Augmentation,
    Config,
    DecoderConfig,
    EnsembleName,
    Lifelong,
    Plan,
    Precision,
    ProtocolName,
    Schedule,
    Training,
    Validation,
    View,
    Views,
    WorkerConfig,
    WorkerPlan,
)

__all__ = [
    "Adaptation",
    "Augmentation",
    "Config",
    "Count",
    "DecoderConfig",
    "EnsembleName",
    "Lifelong",
    "Plan",
    "Positive",
    "Precision",
    "ProtocolName",
    "Schedule",
    "Training",
    "Validation",
    "View",
    "Views",
    "WorkerConfig",
    "WorkerPlan",
    "load_config",
    "preset_names",
    "stated_settings",
]
