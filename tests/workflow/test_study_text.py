"""Commas that may be decimal or thousands marks, and YAML that expands without bound."""

import time

import pytest

from verikernels import InputError
from verisweep.study.document.sections import read_document

LIFE = "kernel: lifecycle\n"


def grid(values, name="x"):
    return f"kernel: toy\nsweep:\n  - grid:\n      {name}: {values}\n"


@pytest.mark.parametrize(
    "text",
    [
        *map(grid, ["[0,95, 0,97]", "[1,000, 2,500]", "[0,95]", "[1,000]", "[1,500]", "[0,05, 0,1]"]),
        *map(grid, ["[0,5; 0,7]", "[0,5;0,7]", "[0,5 0,7]", "[1.000,5, 2.000,5]", "[1,000.5, 2]", "0,95"]),
        *map(grid, ["[1, 1,5, 2]", "[1, 2,5, 10]", "[-0,5, 0, 0,5]", "[0,9,0,95]", "[1,000,2,500]"]),
        *map(grid, ["[0,95,\n        0,97]", "[0.9, 0,95]", "[1,5e-3, 2,5e-3]", "[1,250,000, 2,500,000]"]),
        grid("\n        - 0,95"),
        grid("\n        start: 0,5\n        stop: 1\n        num: 3"),
        grid("[500, 1,500]", "seed"),
        grid("1,500", "seed"),
        LIFE + "sweep: [sobol: {n: 4, ranges: {beta: [0,9, 0,99]}}]",
        LIFE + "sweep: [sobol: {n: 4, ranges: {w: [1,000]}}]",
        LIFE + "sweep: [grid: {survival: [[0,9, 0,8], [1, 1]]}]",
        LIFE + "fixed:\n  survival: 0,99",
        LIFE + "targets: {mean_assets: [null, 1,5, 2,5]}",
        LIFE + "targets:\n  wealth_gini: 0,4",
        *(
            f"{LIFE}where: {where}"
            for where in ("beta in [0,95, 0,97]", "beta in (0,05, 1)", "beta < 0,5", "min(0,5, w) < 1")
        ),
        LIFE + "derived:\n  w: max(sigma * 1,5, 2)",
        LIFE + "derived:\n  w: (0,5) * sigma",
    ],
)
def test_a_comma_that_may_be_inside_a_number_is_refused(project, text):
    with pytest.raises(InputError, match="write decimals with a point and thousands without a comma"):
        project.load(text)


@pytest.mark.parametrize("value", ["0,95", "1,000.5", "1,5e-3"])
def test_a_comma_inside_a_number_in_a_flow_mapping_is_refused(project, value):
    with pytest.raises(InputError, match="write numbers without commas"):
        project.load(LIFE + f"fixed: {{w: {value}}}")


@pytest.mark.parametrize(
    "values",
    [
        *("[1,2,3]", "[0.9,0.95]", "[10,20,50]", "[100,200,500]", "[1, 2,3]", "[0,1]", "[1,2]", "[10,100]"),
        *("[0, 95]", "[0,0.5,1]", "[0,1,0,1]", "[1,2,3, 4,5]", "[10, 20,50]", "[08,09,10]", "[0,10]"),
        *("[0.5,1, 2]", "[1,2,3,\n        4,5,6]", "[100,200,300,\n        400,500,600]", "[1,10,100,1000]"),
    ],
)
def test_other_lists_need_no_spaces(project, values):
    assert project.load(grid(values)).points["x"].tolist() == [*map(float, values[1:-1].split(","))]


def test_a_comma_is_no_decimal_mark_where_none_can_stand(project):
    assert project.load(grid("[0,5]", "seed") + "where: seed in [0,5]").points["seed"].tolist() == [0, 5]
    assert len(project.load(LIFE + "sweep: [lhs: {n: 4, ranges: {w: [0,5]}}]").ids) == 4
    assert project.load(LIFE + "derived:\n  w: max(0,5*sigma) + round(sigma/3,2)").points["w"][0] == 10.67


def test_the_text_of_a_study_that_has_run_is_still_read():
    assert read_document(grid("[0,95, 0,97]")).kernel == "toy"


def laughs():
    text = "&a0 [1, 1, 1, 1, 1, 1, 1, 1, 1]"
    for level in range(1, 10):
        text = f"&a{level} [{text}{f', *a{level - 1}' * 8}]"
    return text


@pytest.mark.parametrize(
    "place", ["fixed: {survival: %s}", "targets: {mean_assets: %s}", "keep: %s", "x: %s"]
)
@pytest.mark.parametrize(
    ("value", "message"),
    [
        (laughs(), "repeat more than 1,000,000 values"),
        (
            "[&a0 {x: 1}" + "".join(f", &a{i + 1} {{<<: [{f'*a{i}, ' * 9}]}}" for i in range(9)) + "]",
            "repeat more than",
        ),
        (f"[&a {'x' * 10**5}{', *a' * 2000}]", "repeat more than"),
        ("&a [*a]", "inside the value that it names"),
        ("&a {<<: *a}", "inside the value that it names"),
        ("[" * 30000 + "]" * 30000, "nested more than"),
        ("[&a0 []" + "".join(f", &a{i + 1} [*a{i}]" for i in range(99)) + "]", "nested more than"),
    ],
    ids=["aliases", "merges", "text", "itself", "merges itself", "deep", "deep by aliases"],
)
def test_yaml_that_expands_without_bound_is_refused_at_once(place, value, message):
    started = time.process_time()
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        read_document(LIFE + place % value)
    assert time.process_time() - started < 1


def test_anchors_and_merges(project):
    text = """
sweep:
  - grid: {w: &a {start: 1, stop: 2, num: 2}, sigma: &b {<<: *a, stop: 3}}
  - zip: {beta: {<<: *b, start: 0.5}, bequest_shift: *a}
"""
    points = project.load(LIFE + text).points
    assert [{*points[name]} for name in ("sigma", "beta", "bequest_shift")] == [{1, 3}, {0.5, 3}, {1, 2}]
