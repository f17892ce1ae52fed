"""The published methods of Bot, Wolf and van Netten 2021, section 2.5."""

from neuromast.methods.base import Method
from neuromast.methods.qm import Qm
from neuromast_train.baselines.base import Baseline, Setting
from neuromast_train.baselines.cwt import Cwt
from neuromast_train.baselines.elm import Elm
from neuromast_train.baselines.fits import Gn, Lsq, Nr
from neuromast_train.baselines.front_end import paper_amplitudes
from neuromast_train.baselines.mlp import Mlp
from neuromast_train.baselines.templates import Knn, Lcmv, Rnd

PUBLISHED: dict[str, type[Method]] = {
    method.name: method for method in (Qm, Gn, Mlp, Lsq, Knn, Lcmv, Nr, Elm, Cwt, Rnd)
}

__all__ = [
    "PUBLISHED",
    "Baseline",
    "Cwt",
    "Elm",
    "Gn",
    "Knn",
    "Lcmv",
    "Lsq",
    "Mlp",
    "Nr",
    "Rnd",
    "Setting",
    "paper_amplitudes",
]
