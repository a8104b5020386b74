"""What lies behind a `Corpus`: views, each made from its parent and from any other inputs."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from agnostic_loader.basics import forks
from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import UsageError
from agnostic_loader.execution.history import Applied, Report, Structure
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.request import Request
from agnostic_loader.schema.record_files import RecordFiles
from agnostic_loader.schema.schema import Schema


class Need(NamedTuple):
    """How a view makes its field `into`. By default, a part is made from about the same part."""

    into: str
    field: str | None
    """The input's field that it is made from. None says that the view needs no field for it."""
    whole: str = ""
    """Why every row is needed, however few are wanted, as in "takes the mean of all frames"."""
    cuts: bool = False
    """Whether only some rows are kept."""


class Input(NamedTuple):
    """A view that another one reads besides its parent, such as a table or a corpus of noises."""

    view: "View"
    label: str
    """The input's name in messages and `explain()`, as in "the noises"."""
    needs: Sequence[Need]


class InputRequest(NamedTuple):
    view: "View"
    request: Request
    owners: Array
    """For each record that is asked for, the number of the record that it goes into."""


class View:
    """A view declares its schema when it is made, and adds operations when records are wanted.

    Each of its records is one of its parent's, changed, and may take any number from its `inputs`.
    A source, such as an `Index` or a `Concatenation`, has no parent and sets `schema` itself.
    """

    parent: "View | None" = None
    inputs: Sequence[Input] = ()
    schema: Schema
    report, applied, structure = Report(), Applied(), Structure()
    needs: Sequence[Need] = ()
    """What this view needs of its parent. A field that is not listed is passed on as it is."""
    draws = False
    """Whether this view itself makes random choices, which are keyed by its records' ids."""
    calls_user = False
    """Whether this view hands whole records to a user's code."""
    moved: Sequence[str] = ()
    """The parent's fields of which this view cuts frames out, or changes their times."""
    keeps_lengths = False
    """Whether all fields keep their lengths, so that planning can pass this view by."""
    summary = ""
    """This view's line in `explain()`, if it has one."""
    title = "reading"
    """The label under which `agnostic-loader bench` reports this view's time."""

    def __init__(self, parent: "View") -> None:
        self.parent, self.schema = parent, parent.schema
        self.report, self.applied, self.structure = parent.report, parent.applied, parent.structure

    @property
    def size(self) -> int:
        """The number of records. A concatenation knows it before it has worked out its schema."""
        return len(self.schema)

    def parent_request(self, request: Request) -> Request:
        """The parent's records from which those of `request` are made, one for each."""
        return request

    def input_requests(self, records: Records) -> Sequence[InputRequest]:
        """The requests that `records` make of `inputs`. Their results become `records.inputs`."""
        return ()

    def prepare(self, records: Records) -> None:
        """Turns the parent's records into this view's. A source gets empty ones to fill."""

    def random_keys(self, request: Request) -> Array:
        """Each record's key, for a view that `draws`."""
        raise NotImplementedError

    def memo_keys(self, request: Request) -> Sequence[Hashable] | None:
        """Keys for `memo` that are equal only where this view's records are, if there are such."""
        if not self.is_repeatable:
            return None
        zeros, engine = np.zeros(len(request), int), request.execution.is_compiled
        drawn = (request.keys, request.last_copies) if self.applied.is_random else ()
        columns = (zeros if c is None else c for c in (request.rows, request.channels, *drawn))
        return [
            (self._token, engine, *own)
            for own in zip(*map(np.ndarray.tolist, columns), strict=True)
        ]

    @forks.cached_property
    def _token(self) -> object:
        """Stands for this view, without keeping it alive."""
        return object()

    @forks.cached_property
    def is_repeatable(self) -> bool:
        """Whether equal requests are sure to give equal records. A user's code may not."""
        inputs = (other for view in self.chain() for other, _, _ in view.inputs)
        return not self.applied.runs_user_code and all(each.is_repeatable for each in inputs)

    def explain_reads(self, amounts: dict[str, str]) -> list[str]:
        """A source's lines in `explain()`. `amounts` says how much of each field is wanted."""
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

    def since(self, earlier: "View") -> list["View"]:
        """The views of `chain` that come after `earlier`."""
        views = self.chain()
        return views[: views.index(earlier)]

    def all_inputs(self) -> Iterator[tuple["View", "View"]]:
        """Each input at any depth, after the view that reads it."""
        for view in self.chain():
            for other, _, _ in view.inputs:
                yield from other.all_inputs()
                yield view, other

    def all_views(self) -> list["View"]:
        """This view and every one that it is made from."""
        tops = [self, *(other for _, other in self.all_inputs())]
        return [each for top in tops for each in top.chain()]

    def remote_inputs(self) -> dict["View", RecordFiles]:
        """The remote files of tables and partners, which the schema's own files leave out."""
        found = {
            other: other.schema.record_files for view, other in self.all_inputs() if view.parent
        }
        return {other: files for other, files in found.items() if files and files.any_remote}


class Annotated(View):
    """A view that changes no value. Its maker sets another `schema`, `report` or `structure`."""

    def provenance(self, request: Request) -> object:
        return "annotated"


class HasView:
    """The base of `Corpus`, for the packages that take a corpus but lie below that class."""

    _view: View


def view_of(corpus: object) -> View:
    if not isinstance(corpus, HasView):
        raise UsageError(
            f"A Corpus is needed, not a {type(corpus).__name__}. "
            "al.open(path), al.from_table(dataset) and al.from_records(records) make one."
        )
    return corpus._view
