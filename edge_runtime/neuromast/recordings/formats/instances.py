"""A table with a row for each sensor or instance, spread into a column for each."""

from dataclasses import dataclass

from neuromast.recordings import timing
from neuromast.recordings.columns import Names, natural_order
from neuromast.recordings.schema import Schema

KEYS = ("i", "instance", "sensor", "sensor_id", "channel", "ch", "id", "name", "topic", "device")


@dataclass
class Instances:
    names: list[str]
    """The table's own, and then `KEY.COLUMN`, or `KEY` alone where one column holds the values."""
    key: int
    values: list[int]
    starts: dict[str, int]
    in_order: list[int]
    """The columns that may stand for the rig's channels: a lone value, or x, y and z."""

    @classmethod
    def find(cls, names: list[str], rows: list[list[str]], schema: Schema) -> "Instances | None":
        lookup, numbered = Names(names), any(c.column_number for c in schema.rig.channels)
        if not schema.sampled or numbered or schema.count(names) or not lookup.find(*KEYS):
            return None
        key = lookup.find(*KEYS)[0]
        keys = [row[key].strip() for row in rows[1:] if key < len(row)]
        instances = sorted(set(keys), key=natural_order)
        if not 2 <= len(instances) <= len(keys) / 2:
            return None
        shared = {key, *(p for wanted in schema.optional.values() for p in lookup.find(*wanted))}
        values = [p for p, n in enumerate(names) if n.strip() and not timing.is_stamp_name(n)]
        values = [place for place in values if place not in shared]
        ends = [f".{names[place].strip()}" * (len(values) > 1) for place in values]
        starts = {name: len(names) + k * len(values) for k, name in enumerate(instances)}
        spread = [name + end for name in instances for end in ends]
        axes = [p for axis in "xyz" for p in lookup.find(axis)] if values[1:] else values
        in_order = [start + values.index(place) for start in starts.values() for place in axes]
        # Under a name such as `I`, the key would pass for a counter.
        names = [*names[:key], "instance", *names[key + 1 :], *spread]
        return cls(names, key, values, starts, in_order)

    def spread(self, row: list[str]) -> list[str]:
        wide = row + [""] * (len(self.names) - len(row))
        if start := self.starts.get(wide[self.key].strip()):
            wide[start : start + len(self.values)] = [wide[place] for place in self.values]
        return wide
