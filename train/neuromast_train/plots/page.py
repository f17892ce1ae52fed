"""One self-contained HTML page of headings, text, tables and figures."""

import base64
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from neuromast.writing import write_text

_TEMPLATE = Path(__file__).with_name("page.html.j2")


class Page:
    """Everything that is added stays text: the template escapes it."""

    def __init__(self, title: str) -> None:
        self.title = title
        self._blocks: list[dict[str, Any]] = []

    def heading(self, text: str) -> None:
        self._blocks.append({"kind": "heading", "text": text})

    def text(self, text: str) -> None:
        self._blocks.append({"kind": "text", "text": text})

    def alert(self, text: str, advice: Sequence[str] = ()) -> None:
        """A paragraph that stands out, with a list of things to try."""
        self._blocks.append({"kind": "alert", "text": text, "advice": advice})

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        self._blocks.append({"kind": "table", "header": header, "rows": list(rows)})

    def figure(self, figure: Figure, caption: str, dpi: int = 110) -> None:
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=dpi, bbox_inches="tight")
        self.image(image.getvalue(), caption)

    def image(self, png: bytes, caption: str, width: int | None = None) -> None:
        encoded = base64.b64encode(png).decode()
        self._blocks.append({"kind": "figure", "png": encoded, "text": caption, "width": width})

    def write(self, file: Path) -> None:
        template = jinja2.Template(_TEMPLATE.read_text(encoding="utf-8"), autoescape=True)
        write_text(file, template.render(title=self.title, blocks=self._blocks))
