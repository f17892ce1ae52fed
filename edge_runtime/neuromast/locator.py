"""The pipeline from samples to fixes, for a recording, a stream or bare amplitudes."""

import logging
import os
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from neuromast.arrays import Array
from neuromast.bundle import Bundle, load_rig_or_bundle
from neuromast.errors import NeuromastError
from neuromast.evidence import Evidence
from neuromast.fixes import Fixes
from neuromast.frontend import FrontEnd, Solver, amplitude_evidence, make_extractor
from neuromast.methods.base import Method
from neuromast.methods.mle import Mle
from neuromast.methods.none import NoMethod
from neuromast.methods.registry import make_method
from neuromast.own_velocity import OwnVelocity
from neuromast.rig import Rig

log = logging.getLogger(__name__)


class Locator:
    """Locates the source of one rig with one method.

    Args:
        rig: A Rig, a Bundle, or the path of either.
        method: A name such as "mle", "track" or "lstm", or a Method of your own. The default is
            the bundle's best method, or "mle". A network needs the bundle that holds it. "none"
            gives the own velocity alone, and is the default for a hull that no solver serves.

    Raises:
        NeuromastError: If the rig cannot be read, or the method cannot serve it.

    Example:
        >>> Locator("dipole.toml", "track").method.name
        'track'
    """

    def __init__(
        self, rig: Rig | Bundle | str | os.PathLike[str], method: str | Method | None = None
    ) -> None:
        opened = rig if isinstance(rig, Rig | Bundle) else load_rig_or_bundle(rig)
        self.bundle = opened if isinstance(opened, Bundle) else None
        self.rig = opened.rig if isinstance(opened, Bundle) else opened
        self._own_velocity = OwnVelocity(self.rig)
        if not isinstance(method, Method):
            method = make_method((method or self._default_method()).lower(), self.rig, self.bundle)
        if self.rig.source.count > 1 and not method.separates:
            raise NeuromastError(
                f"{self.rig.origin}: {method.name} locates one source, and source.count is "
                f"{self.rig.source.count}; use the method mle or track, or remove that key"
            )
        self.method = method
        self._extractor = make_extractor(self.rig, _peak_solver)

    def _default_method(self) -> str:
        if self.bundle:
            return self.bundle.default_method
        if not NoMethod.is_default(self.rig):
            return "mle"
        log.warning(
            "%s: only a network locates a moving source on pressure sensors, so these fixes hold "
            "the own velocity alone; for a source, use `neuromast train` and `neuromast export`",
            self.rig.origin,
        )
        return NoMethod.name

    def locate(self, samples: ArrayLike) -> Fixes:
        """Locate the source throughout a recording.

        Args:
            samples: Raw samples, (samples, channels), at `rig.sample_rate` and in the order of
                `rig.channel_names`. The rig's gains and offsets turn them into m/s or Pa. NaN or
                a mask marks a missing sample. Disabled channels may be left out.

        Returns:
            `rig.fix_rate` fixes a second from the first whole window on, each `source.count` times.

        Raises:
            NeuromastError: If the shape is wrong, or there is less than one window.

        Example:
            >>> samples = np.loadtxt("trial.csv", delimiter=",", skiprows=1, usecols=range(2, 18))
            >>> fixes = Locator("dipole.toml").locate(samples)
            >>> len(fixes), fixes.position[0].round(2).tolist()
            (3, [0.1, 0.2, 0.0])
        """
        table = _as_table(samples, self.rig, "samples")
        if len(table) < self.rig.window_samples:
            raise NeuromastError(
                f"{len(table)} samples are shorter than one window of {self.rig.window_samples}; "
                "give a longer recording"
            )
        return self.stream().push(table)

    def solve(self, amplitudes: ArrayLike) -> Fixes:
        """Locate the source from amplitudes that you measured yourself.

        Args:
            amplitudes: (n, channels), in the samples' unit. For a vibrating source they are signed
                amplitudes at its frequency, and for a moving one the means over a fix interval.
                NaN or an exact zero leaves a channel out. The noise is taken from the rig.

        Returns:
            The fixes of each row in turn, `1 / rig.fix_rate` seconds apart.

        Example:
            >>> samples = np.loadtxt("trial.csv", delimiter=",", skiprows=1, usecols=range(2, 18))
            >>> tone = np.cos(2 * np.pi * 45 * np.arange(2048) / 2048)
            >>> fixes = Locator("dipole.toml").solve(tone @ samples[:2048] / 1024)
            >>> fixes.position.round(2).tolist()
            [[0.1, 0.2, 0.0]]
        """
        evidence = amplitude_evidence(self.rig, _as_table(amplitudes, self.rig, "amplitudes"))
        return self._own_velocity.add(self.method.fresh().estimate(evidence), evidence)

    def stream(self, first_index: int = 0) -> "Stream":
        """Begin a stream, to which you push samples as they arrive.

        Args:
            first_index: The index of its first sample. A sample's time is index / sample_rate.

        Example:
            >>> samples = np.loadtxt("trial.csv", delimiter=",", skiprows=1, usecols=range(2, 18))
            >>> stream = Locator("dipole.toml").stream()
            >>> [len(stream.push(chunk)) for chunk in np.split(samples, 6)]
            [0, 1, 0, 1, 0, 1]
            >>> stream.skip(2048).reason[0]
            'gap: samples are missing'
        """
        front_end = FrontEnd(self.rig, self._extractor, first_index)
        return Stream(self.rig, front_end, self.method.fresh(), self._own_velocity)


class Stream:
    """Takes samples as they come. How they are chunked does not change the fixes."""

    def __init__(self, rig: Rig, front_end: FrontEnd, method: Method, own: OwnVelocity) -> None:
        self.rig, self._front_end, self._method, self._own = rig, front_end, method, own
        self._nothing = Fixes.blank(method.name, rig.channel_names, np.empty(0))
        self._nothing.slots = rig.source.count
        at_end = method.follows_motion and not rig.source.may_rest
        self._position_age = 0.0 if at_end else (rig.window_samples - 1) / 2 / rig.sample_rate

    @property
    def index(self) -> int:
        """Index of the next sample."""
        return self._front_end.index

    def push(self, samples: ArrayLike) -> Fixes:
        """The fixes that these raw samples complete, often none. See `Locator.locate`."""
        return self._estimate(self._front_end.push(_as_table(samples, self.rig, "samples")))

    def skip(self, count: int) -> Fixes:
        """Pass over `count` lost samples, keeping the phase. The same as pushing NaN, but quick."""
        return self._estimate(self._front_end.skip(count))

    def lose_phase(self) -> None:
        """Say that the index no longer counts the source's time. Azimuths are axes from now on."""
        self._front_end.lose_phase()

    def _estimate(self, batches: Iterable[Evidence]) -> Fixes:
        parts = [self._own.add(self._method.estimate(batch), batch) for batch in batches]
        fixes = Fixes.join(parts or [self._nothing])
        fixes.position_age = self._position_age
        return fixes


def evidence_of(rig: Rig, samples: Array) -> Evidence:
    """The evidence in a whole run of raw samples, (samples, channels). It has a row per fix."""
    rig = rig.with_one_source()
    batches = list(FrontEnd(rig, make_extractor(rig, _peak_solver)).push(samples))
    return Evidence.join(batches or [amplitude_evidence(rig, np.empty((0, len(rig.channels))))])


def _peak_solver(rig: Rig) -> Solver | None:
    """None for an array that only a network can serve."""
    try:
        return Mle(rig).estimate
    except NeuromastError:
        return None


def _as_table(values: ArrayLike, rig: Rig, what: str) -> Array:
    table = np.asarray(values)
    table = table if table.ndim > 1 else table.reshape(1, -1)
    if table.dtype.kind not in "fiu":
        raise NeuromastError(f"{what} must be real numbers, not {table.dtype}")
    if hasattr(values, "mask") and np.ma.is_masked(values):
        table = np.where(np.ma.getmask(values), np.nan, table)
    channels = len(rig.channels)
    if table.shape[1:] == (channels,):
        return table
    if table.shape[1:] == (rig.enabled.sum(),):
        whole = np.full((len(table), channels), np.nan)
        whole[:, rig.enabled] = table
        return whole
    raise NeuromastError(
        f"{what} must have the shape (n, {channels}), a column per channel of {rig.origin}, "
        f"not {np.shape(values)}"
    )
