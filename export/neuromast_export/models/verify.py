"""Score the exported files themselves, on the paths that training never saw."""

from pathlib import Path
from typing import Any

import numpy as np

from neuromast.fixes import Fixes
from neuromast.networks import load_network
from neuromast.networks.method import Network, NetworkMethod
from neuromast.rig import Rig
from neuromast_export.models.cmsis import rejection_reasons
from neuromast_export.models.micro import MicroNetwork
from neuromast_export.models.onnx_model import OnnxNetwork
from neuromast_train.networks import Trained
from neuromast_train.networks.data.clips import Clip, at_most
from neuromast_train.networks.data.simulated import stated_trial
from neuromast_train.networks.scores import fixes_for, score
from neuromast_train.scoring import position_error

QUANTISATION_LOSS = {"lstm": 0.05, "elm": 0.10, "mlp": 0.10}
LEAST_VALID_SHARE = 0.25
LEAST_COVERAGE = 0.75
"""Well below 95%, since a few held-out runs measure the coverage only roughly."""
MOST_FALSE_ALARMS = 1e-3
# Shares of the region's length.
ONNX_TOLERANCE, MICRO_TOLERANCE = 1e-4, 5e-3
# Only training by gradient can make up for rounding, so an ELM on very clean data loses more.
NEGLIGIBLE = {"lstm": 1e-4, "elm": 1e-3, "mlp": 1e-4}
COMPARED_FIXES = 2000


def verify(rig: Rig, trained: Trained, models_folder: Path) -> dict[str, Any]:
    """Figures for the manifest. Errors are in metres, over the TFLite file's valid fixes."""
    name, clips, file = trained.name, trained.held_out, models_folder / f"{trained.name}.tflite"
    lite, exact = load_network(name, rig, models_folder), trained.method(rig)
    fixes, float_fixes, data = fixes_for(lite, clips), fixes_for(exact, clips), Clip.join(clips)
    good = fixes.valid & data.labelled
    float_errors = position_error(float_fixes.position[good], data.truth[good])

    def difference(network: Network, reference: Fixes) -> float:
        other = fixes_for(
            NetworkMethod(rig, trained.config, network), at_most(clips, COMPARED_FIXES)
        )
        apart = np.linalg.norm(other.position - reference.position[: len(other)], axis=1)
        return float(apart[reference.valid[: len(other)]].max(initial=0))

    micro = MicroNetwork.load(file, trained.config)
    figures = score(fixes, clips, rig) | {
        "float_mean_error": float(float_errors.mean()) if good.any() else None,
        "bytes": file.stat().st_size,
        "arena_bytes": micro.arena_bytes if micro else None,
        "onnx_difference": difference(OnnxNetwork(file.with_suffix(".onnx")), float_fixes),
        "micro_difference": difference(micro, fixes) if micro else None,
    }
    unfit = [
        f"{name} cannot run on CMSIS-NN: {why}" for why in rejection_reasons(file.read_bytes())
    ]
    if passes := stated_trial(rig):
        found = score(fixes_for(lite, passes), passes, rig)
        passed = found["valid_share"] >= LEAST_VALID_SHARE and found["coverage"] >= LEAST_COVERAGE
        figures["under_way"] = found | {"passed": passed}
        # A network from recordings need not know the simulator, and is only left unverified.
        if not passed and trained.description["trained_on"] == "simulator":
            unfit.append(
                f"{name} fails under way, which the rig's [background] states: "
                f"{found['valid_share']:.0%} of its fixes are valid there; train an lstm for it"
            )
    return figures | {"failures": failures(name, figures, 2 * trained.config.half_length) + unfit}


def failures(name: str, figures: dict[str, Any], length: float) -> list[str]:
    """A sentence for each figure that is out of tolerance, in a region of this length."""
    valid, error, exact = (figures[k] for k in ("valid_share", "mean_error", "float_mean_error"))
    if error is None:
        return [f"{name} gives no valid fix on its held-out data; train it longer or on more runs"]
    loss, alarms, water = (
        QUANTISATION_LOSS[name],
        figures["false_alarm_share"],
        figures["empty_fixes"],
    )
    checks = (
        (
            valid >= LEAST_VALID_SHARE,
            f"gives valid fixes for only {valid:.0%} of its held-out data; train it longer or on "
            "more runs",
        ),
        (
            error <= exact * (1 + loss) + NEGLIGIBLE[name] * length,
            f"has a mean error of {error * 1e3:.2f} mm quantised and {exact * 1e3:.2f} mm in "
            f"float, and may lose {loss:.0%} at most",
        ),
        (
            figures["coverage"] >= LEAST_COVERAGE,
            f"is overconfident: its 95% ellipse holds {figures['coverage']:.0%} of the held-out "
            "truth; train it on more paths",
        ),
        (
            # False alarms come in bursts, and one burst in a short sample proves little.
            not water or alarms <= MOST_FALSE_ALARMS + 3 / water,
            f"gives valid fixes for {alarms or 0:.2%} of empty water; train it longer",
        ),
        (
            figures["onnx_difference"] <= ONNX_TOLERANCE * length,
            "differs between onnxruntime and the float model",
        ),
        (
            (figures["micro_difference"] or 0) <= MICRO_TOLERANCE * length,
            "differs between TFLite Micro and LiteRT",
        ),
    )
    return [f"{name} {sentence}" for passed, sentence in checks if not passed]
