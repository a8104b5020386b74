"""One field as two."""

import dataclasses

from agnostic_loader.errors import UsageError
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.sharing import Shared
from agnostic_loader.execution.view import Needs
from agnostic_loader.schema.schema import Schema
from agnostic_loader.transforms.base import BuiltIn


@dataclasses.dataclass(frozen=True, repr=False)
class Copy(BuiltIn):
    """Adds a copy of `field`, which later transforms treat separately. It is read only once.

        corpus.map(al.Copy("audio", into="clean"), al.AddNoise(noises), al.Crop(seconds=2))
        corpus.map(al.Copy("audio", into="view", aligned=False), al.Crop(seconds=2))

    Args:
        aligned: whether a `Crop` cuts the same instants from both, or draws a start for each.
    """

    field: str
    _: dataclasses.KW_ONLY
    into: str
    aligned: bool = True

    def declare(self, schema: Schema) -> Schema:
        field = schema.field(self.field)
        if not isinstance(self.into, str) or self.into in (*schema.fields, *schema.columns, "id"):
            raise UsageError(f"into must be a name that is not in use, but is {self.into!r}.")
        if field.lengths is None and not field.shape:
            raise UsageError(
                f"Copy takes an array, but {self.field!r} is a single number. Use with_column()."
            )
        if not self.aligned and field.rate is not None:
            taken = {each.timeline for each in schema.fields.values()}
            field = dataclasses.replace(field, timeline=max(taken) + 1)
        return schema.with_field(self.into, field)

    def prepare(self, records: Records) -> None:
        source = records.with_true_length(self.field)
        records.remove(self.into)
        shared = source if isinstance(source, Shared) else Shared(source)
        records.arrays[self.field] = records.arrays[self.into] = shared

    def explain_needs(self, needs: Needs, schema: Schema) -> None:
        need = needs.pop(self.into, None)
        if need and not needs.get(self.field, "").startswith("whole"):
            needs[self.field] = need
