"""Evidence: what the front end hands to a method, one row per fix."""

from dataclasses import dataclass, fields

from neuromast.arrays import Array


@dataclass
class Evidence:
    """Calibrated flow per channel. Disabled and faulty channels are NaN in `values`."""

    time: Array
    """(n,), in seconds."""
    values: Array
    """(n, channels): signed amplitudes of a vibrating source, or interval means of a moving one."""
    faults: Array
    """(n, channels) of Fault."""
    code: Array
    """(n,) of Reason: the front end's own objection, such as a gap."""
    noise: Array | None = None
    """(n, channels): standard deviation of `values`. None means the rig's stated noise, if any."""
    frequency: Array | None = None
    """(n,), in Hz."""
    signed: Array | None = None
    """(n,): false where the sign of `values` is arbitrary, so that the direction is an axis."""
    probes: Array | None = None
    """(n, k, channels): draws of the noise alone, which show how it is correlated."""

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: slice | Array) -> "Evidence":
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return Evidence(**{name: a[rows] for name, a in columns.items() if a is not None})
