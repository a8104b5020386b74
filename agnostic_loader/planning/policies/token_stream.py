"""Transcripts as one stream of tokens, for a language model."""

import dataclasses

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.settings import Settings
from agnostic_loader.errors import UsageError, require_int
from agnostic_loader.execution.view import View
from agnostic_loader.planning.plan import (
    BatchShape,
    EpochSeed,
    Placement,
    Plan,
    Planner,
    Policy,
    Step,
)
from agnostic_loader.schema.ragged import ranges_joined


@dataclasses.dataclass(frozen=True, repr=False)
class TokenStream(Policy, Settings):
    """A batching policy that gives all transcripts as a stream of tokens, for a language model.

    The transcripts are shuffled and joined, with a blank before each, and the stream is cut into
    `lanes` equal parts. Each row of a batch continues the same row of the batch before, and a rank
    always gets the same lanes, so a recurrent state can be carried over. No audio is read.

    A batch has `inputs` and `targets`, both (lanes, length), where the targets are one token ahead.
    It also has `targets_lengths` and `valid`, both (lanes,).

    Args:
        lanes: The number of parallel parts, which is the number of rows in the global batch.
        length: The number of tokens in each row.
        blank: The token that is put before each transcript.
        field: The field that holds the tokens.

    Examples:
        >>> corpus = al.synthetic_corpus()
        >>> corpus = corpus.map(al.Tokenize(al.Vocabulary.from_text(corpus.column("text"))))
        >>> batch = al.Loader(corpus, al.TokenStream(8, 5)).batch(0)
        >>> batch["inputs"].shape, batch["inputs"][0].tolist(), batch["targets"][0].tolist()
        ((8, 5), [0, 11, 14, 8, 1], [11, 14, 8, 1, 11])
    """

    stored_order = "lanes length blank field"

    lanes: int
    length: int
    _: dataclasses.KW_ONLY
    blank: int = 0
    field: str = "tokens"

    def __post_init__(self) -> None:
        require_int("lanes", self.lanes)
        require_int("length", self.length)
        require_int("blank", self.blank, 0)

    def planner(self, view: View, lanes: int | None = None, *, endless: bool = False) -> Planner:
        return _StreamPlanner(view, self)


class _StreamPlanner(Planner):
    def __init__(self, view: View, policy: TokenStream) -> None:
        super().__init__(view)
        schema = view.schema
        field = schema.varying(policy.field)
        if field.shape or field.dtype != np.int32 or field.min_lengths is not None:
            raise UsageError(f"TokenStream needs integers of known length, not {field}.")
        self._policy, self._field = policy, field
        self._lane_length(int(field.upper.sum()) + len(schema))

    @property
    def measured_field(self) -> None:
        return None

    def plan(self, records: Array, epoch: EpochSeed) -> Plan:
        records = epoch.shuffled(records, "records")
        token_starts = np.append(0, np.cumsum(self._field.upper[records] + 1))
        steps = -(-(self._lane_length(token_starts[-1]) - 1) // self._policy.length)
        starts, stops, rows = (np.full(steps, n) for n in (0, len(records), self._policy.lanes))
        return Plan(records, starts, stops, rows, {}, token_starts=token_starts)

    def shapes(self, *, mixed: bool) -> list[BatchShape]:
        return [BatchShape(self._policy.lanes, {self._policy.field: self._policy.length})]

    def place(self, plan: Plan, step: Step, rank_rows: Array) -> Placement:
        starts, length = plan.token_starts, self._policy.length
        assert starts is not None
        lane_length, done = self._lane_length(starts[-1]), step.number * length
        # Inputs and targets are one token apart, so a row takes one token more than either.
        count = min(length + 1, lane_length - done)
        is_lane = rank_rows < self._policy.lanes
        firsts = rank_rows[is_lane] * lane_length + done
        members, owners = ranges_joined(
            starts.searchsorted(firsts, side="right") - 1, starts.searchsorted(firsts + count)
        )
        offsets = starts[members] + 1 - firsts[owners]
        rows = is_lane.nonzero()[0][owners]
        return Placement(members, rows, rows, len(plan.records), offsets, is_lane * count)

    def notes(self, plan: Plan) -> list[str]:
        assert plan.token_starts is not None
        total = int(plan.token_starts[-1])
        return [f"of {total:,} tokens, the last {total % self._policy.lanes:,} fill no lane"]

    def _lane_length(self, total: int) -> int:
        if total < 2 * self._policy.lanes:
            raise UsageError(f"{total:,} tokens are too few for lanes={self._policy.lanes}.")
        return int(total) // self._policy.lanes
