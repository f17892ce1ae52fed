"""The chips that `[node] chip` names, with the figures of their data sheets."""

from typing import NamedTuple


class Chip(NamedTuple):
    driver: str
    """A class in `drivers`."""
    microseconds: tuple[int, ...]
    """The longest conversion at each level of oversampling."""
    noise: tuple[float, ...]
    """Rms Pa at each level."""
    constants: tuple[float, ...] = ()
    """For the driver, which says what they are."""

    @property
    def converts_temperature_apart(self) -> bool:
        return self.driver != "Lps28"


# Oversampling ratios from 256 up, doubling.
_TE = (600, 1170, 2280, 4540, 9040)
_TE_02BA = (560, 1100, 2170, 4320, 8610, 17200)

CHIPS = {
    "ms5837-02ba": Chip(
        "Ms5837",
        _TE_02BA,
        (11, 6.2, 3.9, 2.8, 2.1, 1.6),
        (16, 7, 17, 6, 2**-15, 63 / 32, 31 / 8, 0),
    ),
    "ms5837-30ba": Chip(
        "Ms5837",
        (*_TE, 18080),
        (157, 84, 54, 38, 28, 20),
        (15, 8, 16, 7, 10 * 2**-13, 5 / 8, 3 / 2, 1 / 16),
    ),
    "ms5803-01ba": Chip(
        "Ms5803", _TE, (6.5, 4.2, 2.7, 1.8, 1.2), (15, 8, 16, 7, 2**-15, 7 / 8, 3, 0)
    ),
    "ms5803-02ba": Chip(
        "Ms5803", _TE, (13, 8.4, 5.4, 3.6, 2.4), (16, 7, 17, 6, 2**-15, 2, 61 / 16, 0)
    ),
    "ms5803-05ba": Chip(
        "Ms5803", _TE, (19.5, 12.6, 8.1, 5.4, 3.6), (17, 7, 18, 5, 2**-15, 7 / 8, 3 / 8, 0)
    ),
    "ms5803-14ba": Chip(
        "Ms5803", _TE, (100, 60, 40, 30, 20), (15, 8, 16, 7, 10 * 2**-15, 5 / 8, 3 / 2, 1 / 16)
    ),
    "ms5803-30ba": Chip(
        "Ms5803", _TE, (250, 150, 100, 75, 50), (15, 8, 16, 7, 10 * 2**-13, 5 / 8, 3 / 2, 1 / 16)
    ),
    # Means of 4 to 128 conversions, doubling. The times are those of the fastest one-shot rates.
    # The noise is that of the 1,260 hPa range, and a lower bound for the 4,060 hPa in use.
    "lps28dfw": Chip(
        "Lps28", (2000, 2500, 3400, 5400, 10000, 13400), (3.8, 2.9, 2.1, 1.5, 1.1, 0.86)
    ),
}
