"""The saved position of a run, with fingerprints of all that decides its batches."""

import dataclasses
import hashlib
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from agnostic_loader.basics import forks
from agnostic_loader.basics.randomness import derive
from agnostic_loader.errors import StateError
from agnostic_loader.execution.view import View
from agnostic_loader.planning.plan import PLAN_VERSION
from agnostic_loader.planning.schedule import Schedule
from agnostic_loader.schema.long_columns import slices

STATE_VERSION = 1

State = dict[str, Any]

_DIGESTS = {
    "ids": "the corpus's ids, or their order, differ",
    "lengths": "the corpus's lengths differ",
    "groups": "the shards, or the column that is balanced, grouped or mixed, differ",
}


def _shortened(text: str) -> str:
    return text if len(text) <= 400 else f"{text[:380]}... {derive(text):016x}"


@dataclasses.dataclass
class Fingerprints:
    view: View
    schedule: Schedule

    def state_at(self, epoch: int, step: int) -> State:
        versions = {"version": STATE_VERSION, "plan_version": PLAN_VERSION}
        return {**versions, "epoch": epoch, "step": step, **self._values_at(epoch)}

    def position_in(self, state: object, way_out: str = "") -> tuple[int, int]:
        """The epoch and step of a state, if it belongs to this loader."""
        if not isinstance(state, Mapping) or "version" not in state:
            raise StateError(
                f"A state is the dict that get_state() or state_dict() gives, not {state!r:.80}."
            )
        for name, current in (("version", STATE_VERSION), ("plan_version", PLAN_VERSION)):
            if state.get(name) != current:
                raise StateError(
                    f"The state has {name} {state.get(name)!r}, but this release reads {current}. "
                    "Upgrade agnostic-loader."
                )
        required = "epoch", "step", *self._values_at(0)
        if missing := [name for name in required if name not in state]:
            raise StateError(f"The state is incomplete: it lacks {', '.join(missing)}.")
        epoch, step = state["epoch"], state["step"]
        if not all(isinstance(n, Integral) and int(n) >= 0 for n in (epoch, step)):
            raise StateError(
                f"The state's epoch and step must be counts, not {epoch!r} and {step!r}."
            )
        differences = [
            _DIGESTS.get(name) or f"{name} was {state[name]!r} and is now {value!r}"
            for name, value in self._values_at(int(epoch)).items()
            if state[name] != value
        ]
        if differences:
            way_out = way_out or (
                f"start at the next epoch with no state: epochs=range({epoch + 1}, total), "
                f"or set_epoch({epoch + 1}) in torch."
            )
            raise StateError(
                f"The state comes from another run: {'; '.join(differences)}. To go on regardless, "
                + way_out
            )
        if step > (steps := len(self.schedule.epoch(int(epoch)))):
            raise StateError(
                f"The state is at step {step:,} of epoch {epoch}, which has {steps:,}."
            )
        return int(epoch), int(step)

    def _values_at(self, epoch: int) -> State:
        """The fingerprints at `epoch`. Weights of later epochs are left out, and may change."""
        mixture = self.schedule.mixture
        weights = mixture.identity(epoch) if mixture else None
        groups = self._groups[weights is not None]
        return self._values | {"groups": groups, "weights": weights}

    @forks.cached_property
    def _groups(self) -> tuple[str, str]:
        """The digest without the sources of a mixture, and with them."""
        schedule = self.schedule
        sources = schedule.mixture.rows if schedule.mixture else []
        digests = [hashlib.sha256(schedule.planner.fingerprint())]
        digests += [digests[0].copy()] if sources else []
        for rows in sources:
            digests[-1].update(rows.astype("<i8").tobytes() + b"/")
        for shards in schedule.locality.fingerprint() if schedule.locality else ():
            for digest in digests:
                digest.update(shards)
        return digests[0].hexdigest()[:16], digests[-1].hexdigest()[:16]

    @forks.cached_property
    def _values(self) -> State:
        """The fingerprints of every epoch. None depends on paths, ranks, workers or the machine."""
        view, schedule = self.view, self.schedule
        schema = view.schema
        lengths = hashlib.sha256()
        for name, field in sorted(schema.fields.items()):
            if field.lengths is not None:
                rate = 0 if field.rate is None else field.rate_of(0)
                lengths.update(f"{name} {rate:.9g}".encode())
                for some in slices(len(schema)):
                    lengths.update(np.ascontiguousarray(field.lengths[some], "<i8").data)
        return {
            "records": len(schema),
            "ids": schema.ids.digest().hex()[:16],
            "lengths": lengths.hexdigest()[:16],
            "groups": None,
            "transforms": _shortened(" ".join(view.applied.identities)),
            "batching": schedule.identity(),
            "seed": schedule.seed,
            "shuffle": schedule.shuffle,
            "reshuffle": schedule.reshuffle,
            "steps_per_epoch": schedule.steps_per_epoch,
            "weights": None,
        }
