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
    """Adds a copy of a field, which later transforms treat separately from the original.

    Use it to keep the clean audio beside a noisy version, or the waveform beside its features. The
    copy has the same shape, and the data is read only once for both.

    Args:
        field: The field to copy.
        into: The name of the copy, which must not be in use.
        aligned: If True, a later `Crop` cuts the same stretch of time from both. If False, it draws
            a start for each, which gives two views of one record.

    Examples:
        >>> corpus = al.synthetic_corpus().map(al.Copy("audio", into="waveform"), al.Fbank(80))
        >>> record = corpus.map(al.Crop(seconds=0.5))[0]
        >>> record["features"].shape, record["waveform"].shape
        ((50, 80), (8000,))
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
            field = dataclasses.replace(field, _timeline=max(taken) + 1)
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
