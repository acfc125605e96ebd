"""Sentinode finds breast-cancer metastases in lymph-node tissue."""

import os

__version__ = "0.2.0"

NOTICE = "Sentinode is research software, not a cleared medical device."

# These libraries report home as they are imported, and every import of ours passes through here first.
os.environ.update(
    ORT_DISABLE_TELEMETRY="1",
    OPENVINO_TELEMETRY_OPTOUT="1",
    NO_ALBUMENTATIONS_UPDATE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    RAY_USAGE_STATS_ENABLED="0",
)
