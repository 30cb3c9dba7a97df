"""What users may rely on is listed in public_names.txt. After a release, lines are only ever added to it."""

import argparse
import dataclasses
import enum
import importlib
import inspect
from pathlib import Path

from verikernels.devs.blocks import Block
from verikernels.devs.members.base import Member
from verikernels.interface import kernel_names
from verikernels.parameters import describe
from verisweep import cli
from verisweep.cli import generated_docs as reference
from verisweep.snakemake import settings
from verisweep.study import kernel_origin
from verisweep.study.document import sections as document

LIST = Path(__file__).with_name("public_names.txt")
# The translator reads these, and a user's model has no need to.
INTERNAL = {"Cell.due", "Input.weights", "Table.checked"}
INTERNAL |= {f"Station.{name}" for name in ("first_deadline", "idle", "is_down", "jobs", "upsets")}
INTERNAL |= {"Replay.log", "Source.next_work", "Source.position", "Source.wait"}
OF_MEMBERS = {key for key in vars(Member) if key[0] != "_"}
# The last two are for the kernels that ship.
NO_ARGUMENTS = {"self", "comes_with", "witness"}


def signature(function):
    found = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name not in NO_ARGUMENTS]
    return str(inspect.Signature(bare))


def of_class(name, cls):
    if issubclass(cls, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value}" for member in cls)
        return
    ours = [base for base in cls.__mro__ if base.__module__.startswith("veri")]
    if any("__init__" in vars(base) for base in ours) and "(_" not in signature(cls):
        yield name + signature(cls)
    fields = {field.name for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else set()
    for key in sorted({key for base in ours for key in vars(base) if key[0] != "_"} - fields):
        if f"{cls.__name__}.{key}" in INTERNAL or (issubclass(cls, Member) and key in OF_MEMBERS):
            continue
        # What a block inherits is listed with its base class.
        if issubclass(cls, Block) and hasattr(cls.__base__, key):
            continue
        member = getattr(cls, key)
        is_method = inspect.isfunction(member) or inspect.ismethod(member)
        yield f"{name}.{key}" + (signature(member) if is_method else "")


def in_python():
    for package in (
        "verisweep",
        "verikernels",
        *(f"verikernels.{name}" for name in (*kernel_names(), "devs.blocks")),
    ):
        module = importlib.import_module(package)
        for key in module.__all__:
            name, member = f"{package}.{key}", getattr(module, key)
            if inspect.isclass(member):
                yield from [*of_class(name, member)] or [name]
            else:
                yield name + (signature(member) if callable(member) else "")


def in_studies():
    yield f"entry points of {kernel_origin.ENTRY_POINTS}"
    sections = document.Section.__subclasses__()
    for section in (*sections, *(inner for outer in sections for inner in outer.__subclasses__())):
        if section.__module__ in (document.__name__, settings.__name__):
            yield f"keys of {section.__name__}: {', '.join(section.model_fields)}"
    for name, kernel in reference.built_in().items():
        forms = {name: describe(kernel.parameters)}
        for (_, value), form in reference.forms_of(kernel).items():
            forms[f"{name}, {value}"] = reference.own_parameters(form, kernel)
        for label, parameters in forms.items():
            for key, default, *_ in reference.parameter_rows(parameters):
                yield f"{label}: parameter {key} = {default}"
        yield from (
            f"{name}: output {key}({dims})" for key, dims, *_ in reference.output_rows(kernel.outputs)
        )


def on_the_command_line():
    (commands,) = (a for a in cli._parser()._actions if isinstance(a, argparse._SubParsersAction))
    for name, parser in commands.choices.items():
        words = [(a.option_strings or [a.dest.upper()])[-1] for a in parser._actions if a.dest != "help"]
        yield " ".join(["verisweep", name, *words])


def test_the_public_names_are_those_listed():
    found, listed = {*in_python(), *in_studies(), *on_the_command_line()}, {*LIST.read_text().splitlines()}
    assert sorted(listed - found) == [], "these were changed or removed, which can break a user's program"
    assert sorted(found - listed) == [], f"add these to {LIST.name} if they are meant to last"


def test_a_verify_folder_does_not_replace_the_verify_function():
    for name in kernel_names():
        package = importlib.import_module(f"verikernels.{name}")
        importlib.import_module(f"verikernels.{name}.verify")
        assert "verify" not in package.__all__ or inspect.isfunction(package.verify)
