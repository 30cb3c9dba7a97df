"""Refusing a results file that was given where a command takes a study file."""

from pathlib import Path

from verikernels.errors import InputError


def refuse_results(study: Path) -> None:
    is_folder = (study / "results.h5").is_file() and not any(study.glob("*.[yY]*[mM][lL]"))
    if is_folder or study.suffix == ".h5":
        name = (study if is_folder else study.parent).resolve().name
        raise InputError(f"{study} holds results; this command takes the study file, such as {name}.yaml")
