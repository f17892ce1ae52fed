"""Respell a whole block of a text table at once, into what `numpy.loadtxt` reads.

An ambiguous character is replaced by an invalid one. loadtxt then refuses those lines, and they
are read cell by cell.
"""

import numpy as np

INVALID = "!"


def with_points(text: str, separator: str, commas: bool) -> str:
    """Turn decimal `commas` into points, and leave no separator within quotes."""
    if commas:
        text = text.replace(".", INVALID)
        text = text if separator == "," else text.replace(",", ".")
    if '"' not in text:
        return text
    letters = np.frombuffer(text.encode(), np.uint8).copy()
    quoted = np.logical_xor.accumulate(letters == ord('"')) & (letters == ord(separator))
    letters[quoted] = ord("." if commas and separator == "," else INVALID)
    return letters.tobytes().decode()


def with_nans(text: str, separator: str) -> str:
    """Write nan in empty cells and for R's NA, unless a row might be blank rather than missing."""
    if separator == " " or f"\n{separator * 2}" in f"\n{text}":
        return text
    text = text.replace(separator + "NA", separator + "nan")
    text = text.replace(separator + "\n", separator + "nan\n")
    for _ in range(2):
        text = text.replace(separator * 2, f"{separator}nan{separator}")
    return text


def count(text: str, letter: str) -> int:
    """Count a letter. For a frequent one, this is several times quicker than `str.count`."""
    return int(np.count_nonzero(np.frombuffer(text.encode(), np.uint8) == ord(letter)))
