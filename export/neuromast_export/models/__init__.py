"""Turn a trained model into TFLite, ONNX and its JSON file, and check what was written."""

import json
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from neuromast.rig import Rig
from neuromast_export.models.onnx_model import onnx_model
from neuromast_export.models.tflite import tflite_model
from neuromast_export.models.verify import verify
from neuromast_train.networks import load_trained


def export_model(rig: Rig, trained_folder: Path, models_folder: Path) -> dict[str, Any]:
    """Write NAME.tflite, NAME.onnx and NAME.json, and return their figures for the manifest.

    `failures` is empty where all is within tolerance. A model that is not causal, or that was
    trained for another rig, is refused.
    """
    trained, folder = load_trained(trained_folder), Path(models_folder)
    trained.check_rig(rig)
    name, config, description = trained.name, trained.config, trained.description
    content, operators = tflite_model(config, trained.layers, description["peaks"])
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.tflite").write_bytes(content)
    (folder / f"{name}.onnx").write_bytes(onnx_model(config, trained.layers))
    (folder / f"{name}.json").write_text(json.dumps(config.as_json()), encoding="utf-8")
    with threadpool_limits(1):
        figures = verify(rig, trained, folder)
    return {
        "name": name,
        "trained_on": description["trained_on"],
        "operators": operators,
        **figures,
    }
