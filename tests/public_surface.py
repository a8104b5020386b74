"""What is public: the names in each `__all__`, the objects that they give, and their members."""

import dataclasses
import inspect

from support import optional

import agnostic_loader as al
from agnostic_loader.basics import forks

FRAMEWORKS = ("grain", "jax", "torch")
# What the library's own parts call on each other.
INTERNAL = set(
    """aligned_with blame duration identity choose contract length_column origins planner
    prepare rate_of rates_of record_files refuse refuse_to_cut rejections row_shape rows_covering
    single_rate starts stored_name take timeline where without_padding
    load_settings padded_from stored_order
    absent between drawn free_timeline require_unused view_of""".split()
)
MADE_ONLY_BY_THE_LIBRARY = {"Corpus", "Schema"}


def exported(framework=None):
    """The names and values in `__all__` of the package, or of a framework's adapter."""
    module = optional(f"agnostic_loader.adapters.{framework}") if framework else al
    return {name: getattr(module, name) for name in module.__all__}


def iterator_class(framework=None):
    """The call that gives batches, as users write it, and the class of what it returns."""
    loader = al.Loader(al.synthetic_corpus(), al.Batches(9))
    if framework is None:
        return "Loader.iterate()", type(loader.iterate(1))
    options = {"epochs": 1} if framework == "jax" else {}
    adapted = exported(framework)[f"to_{framework}"](loader, **options)
    return f"to_{framework}()", type(iter(adapted) if framework == "grain" else adapted)


def parameters(function):
    return [
        parameter
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self" and not parameter.name.startswith("_")
    ]


def members(kind):
    """Each public member's name, and the method or property; None for a plain attribute."""
    fields = (
        {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else ()
    )
    hidden = INTERNAL | ({"field", "with_column"} if kind is al.Schema else set())
    if kind.__name__ == "TorchLoader":  # What it has only because frameworks need a DataLoader.
        borrowed = {*dir(kind.__base__), *inspect.get_annotations(kind.__base__)}
        hidden = borrowed - {"dataset", "sampler"} | {"passes", "use_stateful_dataloader"}
    if hasattr(kind, "base_iterator"):  # What it has only because Grain and Orbax call it.
        hidden = hidden | {"base_iterator", "get_shard_states", "set_shard_states", "load", "save"}
        hidden |= {"shard_options", "start_prefetch"}
    if kind.__name__ == "TrainerMixin":  # Its methods are the Trainer's.
        return
    declared = [name for base in kind.__mro__ for name in inspect.get_annotations(base)]
    for name in sorted({*dir(kind), *fields, *declared} - hidden):
        if not name.startswith("_") and not hasattr(Exception, name):
            member = getattr(kind, name, None)
            is_property = isinstance(member, property | forks.cached_property)
            yield name, member if callable(member) or is_property else None
