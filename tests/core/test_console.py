import io
import sys

import pytest

from neuromast.cli.main import main
from neuromast.rig import preset_text


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_units_are_spelt_out_where_the_console_lacks_them(encoding, tmp_path, monkeypatch):
    (tmp_path / "魚.toml").write_text(preset_text("dipole"), encoding="utf-8")
    console = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    monkeypatch.setattr(sys, "stdout", console)
    monkeypatch.setattr(sys, "stderr", console)
    assert main(["coverage", str(tmp_path / "魚.toml"), "-o", str(tmp_path / "魚.svg")]) == 0
    assert b" m^4/s" in console.buffer.getvalue() and b"\\u9b5a.svg" in console.buffer.getvalue()


def test_a_second_method_is_not_dropped_in_silence(capsys):
    with pytest.raises(SystemExit):
        main(["locate", "rig.toml", "a.csv", "--method", "mle", "--method", "qm"])
    assert "--method is given more than once" in capsys.readouterr().err
