"""Files with quantities, groups, several budgets, and items that must be in or out."""

import csv
import math
import re
from decimal import Decimal

import pytest

from verikernels import InputError, Verdict, knapsack
from verikernels._runtime.backends import to_host

STOCK = "item,weight,value,{}\ntent,5,145,{}\nrope,2,70,{}\nlamp,3,60,{}\n"
MKNAP1 = "2\n\n3 2 8.5\n5.5 4\n3\n2 2 1\n1 3 1\n4 3\n 1 1 0\n7 2 1\n"
MKNAP2 = (
    "Prose, and an example:\n1 1 // sizes\n+++++++\nproblem A.DAT\n+++++++\n"
    "2 3\n5.5 4 3\n4 3\n2 2 1\n1 3 1\n\n8.5\n"
    "+++++++\n\n problem B.DAT\n\n+++++++\n1 1\n7\n1\n2\n0\n"
)
UKP = "## made up; c: 1;\n\nn: 2\n\nc: 11   \n\nbegin data \n5\t50\n3\t29\nend data \nsol: 1 2\n"


@pytest.fixture
def read(tmp_path):
    def read(text, **settings):
        (path := tmp_path / "items").write_text(text, "utf-8")
        found = knapsack.read_instances(path, **settings)
        return found[0] if len(found) == 1 else found

    return read


@pytest.mark.parametrize("heading", ["quantity", "Qty", "COUNT", "Max. quantity", "Quantity (pcs)", "copies"])
@pytest.mark.parametrize("columns", [None, {"profit": "value", "weight": "weight"}])
def test_a_quantity_is_the_most_copies(read, heading, columns):
    solution = knapsack.solve(read(STOCK.format(heading, 2, "3.0", 0), columns=columns), capacity=17)
    assert (solution.profit, solution.taken.tolist(), solution.method) == (500, [2, 3, 0], "exact")


@pytest.mark.parametrize("word", ["inf", "Unlimited", "∞", "no limit"])
def test_a_quantity_may_have_no_limit(read, word):
    assert read(STOCK.format("quantity", 1, word, 1)).counts.tolist() == [1, math.inf, 1]
    assert knapsack.solve(read(STOCK.format("quantity", 1, word, 1)), capacity=17).taken.tolist() == [1, 6, 0]


@pytest.mark.parametrize(
    ("cells", "settings", "taken"),
    [
        (("required", "", "no", "Yes"), {}, [0, 1, 1]),
        (("Must have?", "FALSE", "FALSE", "TRUE"), {}, [0, 1, 1]),
        (("must", "no", "-", "in"), {}, [0, 1, 1]),
        (("status", "optional", "", "Mandatory"), {"columns": {"required": "status"}}, [0, 1, 1]),
        (("excluded", 0, 1, 0), {}, [1, 0, 0]),
        (("at most one", "Gear ", "gear", ""), {}, [1, 0, 0]),
        (("exactly_one", "", "", "light"), {}, [0, 1, 1]),
        (("Group", 1, 1, 2), {"columns": {"exactly_one": "Group"}}, [0, 1, 1]),
        (("Group", 1, 1, 2), {"columns": {"ignore": "group"}}, [1, 1, 0]),
        (("stock", 0, 3, 1), {"columns": {"quantity": "stock"}}, [0, 3, 0]),
        (("quantity", 0, 3, 1), {"columns": {"ignore": "quantity"}}, [1, 1, 0]),
    ],
)
def test_columns_of_rules(read, cells, settings, taken):
    items = read(STOCK.format(*cells), **settings)
    assert items.labels == ("tent", "rope", "lamp")
    assert knapsack.solve(items, capacity=7).taken.astype(int).tolist() == taken


@pytest.mark.parametrize(
    ("cells", "settings", "message"),
    [
        (("quantity", 1, "", 1), {}, "line 3: the cell under 'quantity' is empty"),
        (("quantity", 1, 1.5, 1), {}, "line 3: '1.5' under 'quantity' is no count"),
        (("quantity", 1, -1, 1), {}, "line 3: '-1' .* is no count"),
        (("quantity", 1, "1.000", 1), {}, "line 3: .* could have thousands"),
        (("quantity", 1, 2, 1), {"columns": ["value", "weight"]}, "would be read as quantity"),
        (("stock", 1, 2, 1), {}, "looks like quantities; set columns: .quantity: stock"),
        (("group", "a", "a", ""), {}, "could hold alternatives, or only sort"),
        (("group", 1, 1, 2), {"columns": {"profit": "value", "weight": "weight"}}, "could hold alternatives"),
        (("required", "maybe", "", ""), {}, "line 2: 'maybe' .* write yes or no"),
        (("required", 2, "", ""), {}, "line 2: '2'"),
        (("at most one", "yes", "no", "no"), {}, "could be a group, or mean none"),
        (("at most one", 0, 0, 1), {}, "could be a group, or mean none"),
        (("at most one", "NA", "NA", "EU"), {}, "could be a group, or mean none"),
        (("mutually exclusive", "rope", "tent", ""), {}, "or the item that this one excludes"),
        (("mutually exclusive", 2, 1, ""), {}, "no two items share a group"),
        (("Mutually exclusive with", "rope", "", ""), {}, "could tie items to each other"),
        (("Depends on", "", "tent", ""), {}, "could tie items to each other"),
        (("status", "optional", "Mandatory", ""), {}, "could say which items must be in or out"),
        (("Max", 1, 2, 1), {"columns": {"profit": "value", "weight": "weight"}}, "looks like quantities"),
        (("staff", 1, 2, 1), {}, "list it under budgets"),
        (("staff", 1, 2, 1), {"budgets": ["staff"]}, "'weight' holds numbers that would not be used"),
        (("staff", 1, 2, 1), {"budgets": ["weight", "staf"]}, "no column staf"),
        (("staff", 1, -2, 1), {"budgets": "weight, staff"}, "budget staff: line 3: .* negative"),
        (("staff", 1, 2, 1), {"budgets": ["staff", "Staff"]}, "twice"),
        (("capacity", 9, 9, 9), {"budgets": ["weight"]}, "which budget it limits"),
    ],
)
def test_doubtful_columns_are_refused(read, cells, settings, message):
    with pytest.raises(InputError, match=message):
        read(STOCK.format(*cells), **settings)


def test_a_sheet_with_budgets_and_computed_values(read):
    text = (
        "Plan\nProject;NPV;Cost (€);Staff\nroof;1000,1;2;0,5\npump;0,30000000000000004;2;1\nlamp;0,3;2;1\n"
        "Total;1000,7;6;2,5\n"
    )
    items = read(text, columns={"profit": "NPV"}, budgets=["cost", "staff"])
    solution = knapsack.solve(items, capacity={"cost": 9, "staff": 1.5})
    assert solution.taken.tolist() == [1, 1, 0] and solution.used == {"cost": 4, "staff": 1.5}
    assert solution.exact_profit == 1000_40000000000000004


@pytest.mark.parametrize(("text", "names"), [(MKNAP1, ["", ""]), (MKNAP2, ["A.DAT", "B.DAT"])])
def test_or_library_layouts(read, text, names):
    for form in (text, text.replace("\n", "\r\n")):
        instances = read(form)
        assert [one.name for one in instances] == names and instances[0].capacity == {"1": 4, "2": 3}
        assert knapsack.solve(instances).profit.tolist() == [8.5, 0]


def test_the_unbounded_layout(read):
    assert knapsack.solve(read(UKP)).taken.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("text", "form", "message"),
    [
        (MKNAP1[:-3], "mknap1", "line 10: the numbers end within the capacities"),
        (MKNAP1 + "5\n", "mknap1", "line 11: '5' follows the end"),
        (MKNAP1.replace("3 2 8", "3 2.5 8"), "mknap1", "line 3: the number of budgets is '2.5'"),
        (MKNAP2.replace("1 3 1\n", "1 3\n"), None, "the numbers end within the optimum"),
        (UKP.partition("end")[0], None, "ends before `end data`"),
        (UKP.replace("n: 2", "n: 3"), None, "there are 2 items, and n is 3"),
        (UKP.replace("c: 11", ""), None, "`c: C` must stand above"),
        (UKP.replace("3\t29", "3"), None, "line 9: '3' should be `weight profit`"),
    ],
)
def test_damaged_layouts(read, text, form, message):
    with pytest.raises(InputError, match=message):
        read(text, format=form)


@pytest.mark.parametrize("step", [9, pytest.param(1, marks=pytest.mark.slow)])
def test_published_optima_with_several_budgets(reference_file, step):
    first, second = (reference_file(f"knapsack/multidimensional/mknap{k}.txt") for k in (1, 2))
    optima = re.findall(r"\n *\n *\d+ +\d+ +([\d.]+) *\n", first.read_text())
    optima += [
        part.replace("+", "").split()[-1] for part in re.split(r"problem \w+\.DAT", second.read_text())[1:]
    ]
    instances = knapsack.read_instances(first) + knapsack.read_instances(second)
    assert len(instances) == len(optima) == 55
    solution = knapsack.solve(instances[1::step] if step > 1 else instances)
    assert solution.profit.tolist() == [*map(float, optima[1::step] if step > 1 else optima)]
    assert (solution.verdict <= Verdict.REPRODUCED).all() and set(solution.method) == {"highs"}


@pytest.mark.parametrize("start", ["ex", pytest.param("core", marks=pytest.mark.slow)])
def test_published_unbounded_optima(backend, reference_file, start):
    optima = reference_file("knapsack/unbounded/optima.csv")
    rows = [row for row in csv.DictReader(optima.read_text().splitlines()) if row["file"].startswith(start)]
    assert len(rows) == {"ex": 7, "core": 1}[start]
    for row in rows:
        (items,) = knapsack.read_instances(optima.parent / row["file"])
        solution = knapsack.solve(items, backend=backend)
        assert items.capacity == Decimal(row["capacity"]) and solution.profit == int(row["optimum"])
        assert (
            solution.verdict <= Verdict.REPRODUCED
            and to_host(solution.taken) @ items.weights <= items.capacity
        )
