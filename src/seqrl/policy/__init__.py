"""A trained policy: storing it, acting with it and exporting it. Acting does not import torch."""

import os

# ONNX Runtime reports usage to its maker unless it finds this when it is first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
