"""A program written against a release must keep working.

stored/public-names.txt pins every public name with its signature. A line may be added, and so may
a parameter that has a default. Nothing there may be removed or changed.
"""

import dataclasses
import inspect

import click
import pytest
from support import ROOT, optional

import agnostic_loader as al
from agnostic_loader.cli.main import main

# What the library's own parts call on each other.
INTERNAL = set(
    """aligned_with blame duration identity explain_needs is_random moves_in_time origins planner
    prepare rate_of rates_of record_files refuse refuse_to_cut rejections row_shape rows_covering
    single_rate stored_name take timeline unpadded where without_padding""".split()
)
MADE_ONLY_BY_THE_LIBRARY = {"Corpus", "Schema"}


def signature(function):
    found = inspect.signature(function)
    plain = [
        parameter.replace(annotation=parameter.empty)
        for parameter in found.parameters.values()
        if parameter.name != "self" and not parameter.name.startswith("_")
    ]
    return str(inspect.Signature(plain))


def members(kind):
    fields = (
        {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else ()
    )
    hidden = INTERNAL | ({"field"} if kind is al.Schema else set())
    if kind.__name__ == "TorchLoader":  # What it has only because frameworks need a DataLoader.
        borrowed = {*dir(kind.__base__), *inspect.get_annotations(kind.__base__)}
        hidden = borrowed - {"dataset", "sampler"} | {"passes", "use_stateful_dataloader"}
    if kind.__name__ == "TrainerMixin":  # Its methods are the Trainer's.
        return
    declared = [name for base in kind.__mro__ for name in inspect.get_annotations(base)]
    for name in sorted({*dir(kind), *fields, *declared} - hidden):
        if not name.startswith("_") and not hasattr(Exception, name):
            member = getattr(kind, name, None)
            yield name, member if callable(member) or isinstance(member, property) else None


def spell(name, value, *, constructed=True):
    if not inspect.isclass(value):
        yield name + signature(value)
    elif issubclass(value, Exception):
        yield f"{name}: {', '.join(base.__name__ for base in value.__bases__)}"
    else:
        is_constructed = constructed and name not in MADE_ONLY_BY_THE_LIBRARY
        yield name + (signature(value) if is_constructed else "")
        given = inspect.signature(value).parameters if is_constructed else ()
        for member_name, member in members(value):
            if member is not None or member_name not in given:
                yield f"{name}.{member_name}" + (signature(member) if callable(member) else "")


def surface():
    for name in al.__all__:
        yield from spell(name, getattr(al, name))
    loader = al.Loader(al.synthetic_corpus(), al.Batches(9))
    for module, made in (("jax", {"epochs": 1}), ("torch", {})):
        adapter = optional(f"agnostic_loader.adapters.{module}")
        for name in adapter.__all__:
            yield from spell(name, getattr(adapter, name))
        batches = getattr(adapter, f"to_{module}")(loader, **made)
        yield from spell(f"to_{module}()", type(batches), constructed=False)
    yield from spell("Loader.iterate()", type(loader.iterate(1)), constructed=False)
    for name, command in sorted(main.commands.items()):
        for parameter in command.params:
            is_option = isinstance(parameter, click.Option)
            default = (
                parameter.default if isinstance(parameter.default, str | int | float) else None
            )
            flags = " ".join(parameter.opts) if is_option else parameter.name.upper()
            yield f"agnostic-loader {name} {flags}" + (f" [{default}]" if default else "")


def test_names_and_signatures_are_as_pinned():
    pinned = (ROOT / "tests/stored/public-names.txt").read_text().splitlines()
    assert sorted(surface()) == sorted(pinned)


@pytest.mark.parametrize("name", al.__all__)
def test_each_name_has_an_example_and_each_method_a_docstring(name):
    value = getattr(al, name)
    assert name in inspect.getdoc(value).partition("\n\n")[2] or name in ("Corpus", "Schema")
    for member_name, member in members(value) if inspect.isclass(value) else ():
        assert member is None or inspect.getdoc(member), member_name


def test_what_users_hold_says_what_it_is(tmp_path):
    corpus = al.synthetic_corpus().map(al.Fbank(80))
    writer = al.Writer(corpus, mel=al.Stream(tmp_path, ".npy"))
    assert repr(corpus.schema.varying()).startswith("Field(float32[T, 80] at 100 a second, T from")
    assert repr(writer) == "Writer(mel; 0 of 120 records given)"
    assert repr(al.Buckets(8, seconds=600)) == "Buckets(count=8, seconds=600)"
