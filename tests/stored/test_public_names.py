"""A program written against a release must keep working.

stored/public-names.txt pins every public name with its signature. A line may be added, and so may
a parameter that has a default. Nothing there may be removed or changed.
"""

import inspect

import click
from public_surface import (
    FRAMEWORKS,
    MADE_ONLY_BY_THE_LIBRARY,
    exported,
    iterator_class,
    members,
    parameters,
)
from support import ROOT

import agnostic_loader as al
from agnostic_loader.cli.main import main


def signature(function):
    plain = [parameter.replace(annotation=parameter.empty) for parameter in parameters(function)]
    return str(inspect.Signature(plain))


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
    for framework in (None, *FRAMEWORKS):
        for name, value in exported(framework).items():
            yield from spell(name, value)
        yield from spell(*iterator_class(framework), constructed=False)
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


def test_what_users_hold_says_what_it_is(tmp_path):
    corpus = al.synthetic_corpus().map(al.Fbank(80))
    writer = al.Writer(corpus, mel=al.Stream(tmp_path, ".npy"))
    assert repr(corpus.schema.varying()).startswith("Field(float32[T, 80] at 100 a second, T from")
    assert repr(writer) == "Writer(mel; 0 of 120 records given)"
    assert repr(al.Buckets(8, seconds=600)) == "Buckets(count=8, seconds=600)"
