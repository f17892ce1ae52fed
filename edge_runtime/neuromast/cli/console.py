"""Print units and symbols on a console that lacks them, such as one in cp1252 or ASCII."""

import codecs
import io
import sys
import unicodedata

_HANDLER = "neuromast_spell_out"
_SPELLINGS = {
    **{"±": "+/-", "×": "x", "−": "-", "–": "-", "°": " deg", "µ": "u", "■": "#"},
    **{"²": "^2", "³": "^3", "⁴": "^4", "σ": "sigma", "π": "pi", "≤": "<=", "≥": ">="},
}


def allow_any_text() -> None:
    codecs.register_error(_HANDLER, _spell_out)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_HANDLER)


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    letter = error.object[error.start]
    plain = _SPELLINGS.get(letter, unicodedata.normalize("NFD", letter)[0])
    return plain.encode("ascii", "backslashreplace").decode(), error.start + 1
