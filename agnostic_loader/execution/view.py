"""What lies behind a `Corpus`: a chain of views, each made from its parent."""

from collections.abc import Iterable

from agnostic_loader.execution.history import Applied, Report, Structure
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.request import Request
from agnostic_loader.schema.schema import Schema

Needs = dict[str, str]
"""For `explain()`: how much of each field is needed and why, as in "whole, since ...". A field
that is absent is not needed."""


class View:
    """A view declares its schema when it is made, and adds operations when records are wanted.

    A source, such as an `Index` or a `Concatenation`, has no parent and sets these attributes.
    """

    parent: "View | None" = None
    schema: Schema
    report, applied, structure = Report(), Applied(), Structure()
    is_random = False
    """Whether this view itself makes random choices, which are keyed by its records' ids."""
    title = "reading"
    """What `agnostic-loader bench` lists this view's time under."""

    def __init__(self, parent: "View") -> None:
        self.parent, self.schema = parent, parent.schema
        self.report, self.applied, self.structure = parent.report, parent.applied, parent.structure

    @property
    def size(self) -> int:
        """Its records. A concatenation knows this before it has worked out its schema."""
        return len(self.schema)

    def parent_request(self, request: Request) -> Request:
        """The parent's records from which those of `request` are made, one for each."""
        return request

    def prepare(self, records: Records) -> None:
        """Turns the parent's records into this view's. A source gets empty ones to fill."""

    def explain(self, needs: Needs) -> list[str]:
        """Lines that say what this view does. It changes `needs` to what it needs of its parent."""
        return []

    def provenance(self, request: Request) -> object:
        """Plain data that changes whenever what this view does to these records may change.

        It reads no record. None says that there is no such data, as for a user's function.
        """
        return None

    def chain(self) -> list["View"]:
        """This view, its parent, and so on down to the source."""
        views = [self]
        while views[-1].parent:
            views.append(views[-1].parent)
        return views


def needed_whole(needs: Needs, name: str, reason: str) -> None:
    if name in needs:
        needs[name] = f"whole, since {reason}"


def needed_in_part(needs: Needs, names: Iterable[str], cutter: str) -> None:
    """Notes that `cutter` keeps only some rows of the fields `names`."""
    for name in needs.keys() & names:
        needs[name] = f"in part, since {cutter} keeps only some rows"
