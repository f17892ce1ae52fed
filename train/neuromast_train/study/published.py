"""Figures from Bot, Wolf and van Netten 2021 (doi:10.3390/s21134558)."""

from neuromast_train.study.conditions import AXES, DENSEST, Condition

# Appendix A. Table A1, for the spacings below, then table A2, for x+y, x|y, x and y.
_COLUMNS = (0.09, 0.05, 0.03, 0.01, *AXES)
_GN_START = (0.05, 0.05, 0.025, 0.05, 0.05, 0.025, 0.075, 0.025)
_APPENDIX: dict[str, dict[str, tuple[float, ...]]] = {
    "knn": {"neighbours": (3, 3, 3, 5, 5, 5, 6, 6)},
    "cwt": {
        "t_min": (0.36, 0.18, 0.21, 0.26, 0.23, 0.22, 0.21, 0.12),
        "t_max": (1.0, 0.92, 0.74, 0.57, 0.60, 0.40, 0.53, 0.79),
        "c_x": (1.0, 0.89, 0.98, 0.82, 0.71, 0.76, 0.61, 0.58),
        "c_y": (0.30, 0.89, 0.35, 0.38, 0.33, 0.64, 0.40, 0.87),
    },
    "elm": {"nodes": (120, 75, 1383, 11_169, 11_169, 5165, 5579, 5579)},
    "mlp": {
        "rate": (3.5e-3, 3.4e-3, 3.7e-3, 1.2e-3, 1.4e-3, 2.3e-3, 2.0e-3, 2.0e-3),
        "layers": (1, 1, 1, 4, 4, 4, 4, 4),
        "nodes": (990, 798, 1015, 993, 1014, 982, 1024, 1016),
    },
    "gn": {"start_distance": _GN_START},
    "lsq": {"start_distance": _GN_START},
    "nr": {
        "start_distance": (0.025, 0.029, 0.025, 0.025, 0.025, 0.078, 0.093, 0.025),
        "step_limit": (0.14, 0.10, 0.10, 0.10, 0.10, 0.13, 0.10, 0.10),
    },
}

# Area in m², from the text or read off the figures to about 0.005: at 1, 3, 5 and 9 cm for x+y,
# then at 1 cm for x|y, x and y.
_AREAS: dict[str, tuple[float, ...]] = {
    "qm": (0.21, 0.33, 0.41, 0.52),
    "gn": (0.22, 0.35, 0.42, 0.47, 0.06, 0.09, 0.02),
    "mlp": (0.19, 0.31, 0.39, 0.49, 0.08, 0.07, 0.08),
    "lsq": (0.18, 0.24, 0.28, 0.34, 0.15, 0.12, 0.15),
    "knn": (0.14, 0.25, 0.33, 0.44, 0.07, 0.08, 0.06),
    "lcmv": (0.12, 0.17, 0.20, 0.22, 0.07, 0.07, 0.07),
    "nr": (0.11, 0.16, 0.18, 0.22, 0.01, 0.04, 0.00),
    "elm": (0.01, 0.25, 0.34, 0.46, 0.00, 0.00, 0.00),
    "cwt": (0.00, 0.03, 0.05, 0.09, 0.00, 0.00, 0.00),
    "rnd": (0.0,) * 7,
}
_NOISY_QM_AREAS = {"0.0001": 0.087, "0.001": 0.036, "0.018": 0.013}

# Table 3: seconds on 12 cores of a 2.6 GHz Xeon.
PREDICTION_SECONDS = {
    **{"rnd": 3.2e-4, "mlp": 3.6e-4, "elm": 4.3e-4, "knn": 9.7e-4, "gn": 1.4e-3},
    **{"lsq": 2.8e-3, "qm": 3.4e-3, "lcmv": 1.3e-2, "nr": 6.3e-2, "cwt": 1.1e-1},
}
TRAINING_SECONDS = {"mlp": 720.0, "elm": 112.0}


def appendix_settings(method: str, condition: Condition) -> dict[str, float]:
    """The hyperparameters of the paper's nearest condition."""
    one_axis = condition.axes in AXES[1:] and condition.spacing == DENSEST
    by_axes = one_axis or (condition.analysis == "axes" and condition.axes in AXES)
    column = _COLUMNS.index(condition.axes if by_axes else condition.spacing)
    return {name: values[column] for name, values in _APPENDIX.get(method, {}).items()}


def published_areas(method: str, condition: Condition) -> tuple[float, ...]:
    """The areas from 1 cm up, as far as they are known, for a condition of the paper's own rig."""
    if condition.spacing != DENSEST:
        return ()
    if (noise := f"{condition.noise:g}") in _NOISY_QM_AREAS:
        return (_NOISY_QM_AREAS[noise],) if method == "qm" else ()
    areas, place = _AREAS.get(method, ()), AXES.index(condition.axes)
    return areas[3 + place :][:1] if place else areas[:4]
