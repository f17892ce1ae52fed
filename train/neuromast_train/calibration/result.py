"""What a calibration found."""

from dataclasses import dataclass, field

from neuromast import Rig
from neuromast_train.calibration.held_out import Located
from neuromast_train.calibration.model import Corrections
from neuromast_train.calibration.readings import Place
from neuromast_train.calibration.selection import TermTrial


@dataclass
class Calibration:
    rig: Rig
    """The calibrated rig."""
    undetermined: list[str] = field(default_factory=list)
    """What the data could not tell, a sentence each. Those values are unchanged."""
    remarks: list[str] = field(default_factory=list)
    failure: str | None = None
    """Why the calibrated rig gives no usable fixes, if it does not."""
    places: list[Place] = field(default_factory=list)
    residuals: dict[int, float] = field(default_factory=dict)
    """By place: the share of its signal that the other places' corrections leave unexplained."""
    left_out: list[int] = field(default_factory=list)
    corrections: Corrections | None = None
    errors: Corrections | None = None
    """The standard errors of `corrections`; zero for what was not fitted."""
    trials: list[TermTrial] = field(default_factory=list)
    before: Located | None = None
    after: Located | None = None
    """The places that were kept, each located with corrections fitted without it."""

    @property
    def text(self) -> str:
        """The new rig file."""
        return self.rig.text
