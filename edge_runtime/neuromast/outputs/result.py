"""What the pipeline hands to the outputs."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from neuromast.fixes import Fixes
from neuromast.recordings.pieces import Outage, Piece


@dataclass
class Result:
    """The fixes, often none, that one piece or outage led to."""

    event: Piece | Outage
    fixes: Fixes

    @cached_property
    def records(self) -> list[dict[str, Any]]:
        records = list(self.fixes.records()) if len(self.fixes) else []
        for record in records:
            record["run"] = self.event.run
            if isinstance(self.event, Outage) and self.event.detail:
                record["reason"] += f" ({self.event.detail})"
        return records

    @cached_property
    def lines(self) -> list[str]:
        """A line of JSON per fix, with its line end."""
        return [json.dumps(record) + "\n" for record in self.records]
