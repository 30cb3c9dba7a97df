"""Reading instance files: the right numbers, or a message that names the cause."""

import csv
import gzip
import random
import re
import tracemalloc
from collections import defaultdict
from decimal import Decimal
from fractions import Fraction

import pytest

from verikernels._tables.numbers import parse_exact, parse_number
from verikernels.errors import InputError
from verikernels.knapsack import solve
from verikernels.knapsack.formats import recognising
from verikernels.knapsack.formats.files import read_instances
from verikernels.knapsack.problem.limits import MOST_ITEMS

# Without a header, the first of these items would pass for n and a capacity.
ITEMS = [(3, 2), (4, 3), (5, 4), (6, 5)]
FORMS = ["csv", "pisinger_plain", "pisinger_csv", "kplib", "jooken"]


def write(form, items=ITEMS, capacity=9, flags=False, name="first"):
    n, pairs = len(items), "".join(f"{p} {w}\n" for p, w in items)
    numbered = [(k, p, w) for k, (p, w) in enumerate(items)]
    return {
        "csv": "profit,weight,capacity\n" + "".join(f"{p},{w},{capacity}\n" for p, w in items),
        "pisinger_plain": f"{n} {capacity}\n{pairs}" + ("1 " * n + "\n") * flags,
        "pisinger_csv": f"{name}\nn {n}\nc {capacity}\nz 7\ntime 0.00\n"
        + "".join(f"{k + 1},{p},{w},{k % 2}\n" for k, p, w in numbered)
        + "-----\n\n",
        "kplib": f"\n{n}\n{capacity}\n\n{pairs}",
        "jooken": f"{n}\n" + "".join(f"{k} {p} {w}\n" for k, p, w in numbered) + f"{capacity}\n",
    }[form]


def contents(instance):
    profits = [Fraction(p, 10**instance.profit_digits) for p in instance.profits.tolist()]
    weights = [Fraction(w, 10**instance.weight_digits) for w in instance.weights.tolist()]
    return list(zip(profits, weights, strict=True)), instance.capacity


@pytest.fixture
def path(tmp_path):
    return tmp_path / "items.txt"


@pytest.fixture
def read(path):
    def read(content, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return [contents(instance) for instance in read_instances(path, **options)]

    return read


@pytest.fixture
def refusal(read, path):
    def refusal(content, **options):
        with pytest.raises(InputError) as caught:
            read(content, **options)
        assert str(caught.value).startswith(str(path))
        return str(caught.value).removeprefix(str(path))

    return refusal


@pytest.mark.parametrize("form", FORMS)
def test_random_instances_come_back_exactly(read, form):
    rng = random.Random(1)

    def draw(low):
        return Decimal(rng.randint(low, 1) * rng.randrange(10**digits)).scaleb(-rng.randint(0, decimals))

    for _ in range(60):
        digits, decimals = rng.choice([(1, 0), (17, 0), (4, 2), (9, 6)])
        items = [(draw(-1), draw(0)) for _ in range(rng.randint(form == "csv", 6))]
        text = write(form, items, capacity := draw(0), flags=rng.random() < 0.5)
        assert read(text) == read(text, format=form) == [(items, capacity)], text


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "save",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.upper().rstrip(),
        lambda text: text.replace("\n", "\n\n \n"),
        lambda text: "Items by profit and weight, May 2024\n\n" + text,
        lambda text: "# made by a script\n" * 200 + text.replace("\n", "\n# 1 2\n"),
        lambda text: re.sub("[ ,]", "\t", text),
        lambda text: re.sub("[ ,]", "   ", text).replace("\n", " \n  "),
        lambda text: re.sub(r"([^,\n]+)" if "," in text else r"(\S+)", r'"\1"', text),
    ],
)
def test_the_way_of_saving_does_not_matter(read, form, save):
    assert read(save(write(form))) == [(ITEMS, 9)]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("separator", [";", "\t", "|", " "])
def test_decimal_commas_and_trailing_separators(read, form, separator):
    items = [(Decimal("1.5"), Decimal("0.25")), (-2, 0)]
    text = re.sub("[ ,]", separator, write(form, items, "7.5")).replace(".", ",")
    assert read(text.replace("\n", 2 * separator + "\n"), format=form) == [(items, 7.5)]


@pytest.mark.parametrize("form", FORMS[1:])
def test_a_comment_above_the_items_is_no_header(read, form):
    assert read(re.sub(r"(?m)^(?=.*3.2\b)", "# profit weight\n", write(form))) == [(ITEMS, 9)]


@pytest.mark.parametrize("form", ["pisinger_plain", "kplib", "jooken"])
def test_counts_and_ids_may_be_written_as_floats(read, form):
    assert read(re.sub(r"\d+", lambda found: f"{int(found[0]):.18e}", write(form))) == [(ITEMS, 9)]


def test_blocks_keep_their_names(path):
    path.write_text("My set\n" + write("pisinger_csv") + write("pisinger_csv", [], 0, name="second try"))
    found = [(instance.name, contents(instance)) for instance in read_instances(str(path))]
    assert found == [("first", (ITEMS, 9)), ("second try", ([], 0))]


@pytest.mark.parametrize(
    ("text", "capacity"),
    [
        ("Weight,name,VALUE\n4,tent,5\n2,stove,3\n", None),
        ("Profits (€);Weights [kg]\n5;4\n3;2\n", None),
        ("item_value,weight_kg,Item ID,value/kg\n5,4,1,1\n3,2,2,1\n", None),
        ("profit,value,weight\n5,5,4\n3,3,2\n", None),
        (",profit,weight\n0,5,4\n1,3,2\n", None),
        ("#,profit,weight\n1,5,4\n2,3,2\n", None),
        ("# profit,weight\n5.0e+00,4\n3,2\n", None),
        ("profit,weight,notes\n5,4\n3,2,fragile\n", None),
        ("Value (USD),weight\n$5.00,4 kg\n$ 3,2kg\n", None),
        ("name,profit,weight\nTotal Recall,5,4\nb,3,2\nTOTAL:,8,6\n", None),
        ("name,profit,weight\na,5,4\nb,3,2\nTotal weight,,6\n", None),
        ("name,profit,weight\na,5,4\nTotal Recall,3,2\n", None),
        ("profit,weight,capacity\n5,4,\n3,2,\n", None),
        ("profit,weight,Capacity\n5,4,6.5\n3,2,\n", 6.5),
        ("profit,weight,capacity\n5,4,6\n3,2,6.0\n", 6),
        ("profit,weight,capacity\n,,6\n5,4,\n3,2,\n", 6),
    ],
)
def test_tables_as_people_write_them(read, text, capacity):
    assert read(text) == [([(5, 4), (3, 2)], capacity)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n", "is empty"),
        ("profit,weight\n", "line 1: there are no items"),
        ("name,price,mass\ntent,5,4\n", "line 1: there is no header with the columns profit"),
        ("My kit\nname,value,mass\ntent,5,4\n", "rename the columns in 'name,value,mass'"),
        ("profit,wieght\n5,4\n", "rename the columns in 'profit wieght'"),
        ("value\n3\n4\n", "line 1: there is no header with the columns profit"),
        ("1,5,4\n2,3,2\n", "line 1: there is no header with the columns profit"),
        ("profit,value,weight\n5,6,4\n", "twice, as 'profit' and 'value'"),
        ("profit,weight\n5,4\n3,\n", "line 3: the weight is missing"),
        ("profit,weight\n5,4\n3,2,5\n", "line 3 has 3 cell"),
        ("name,profit,weight,volume\n5,4,1\n", "line 2 ends after 3 of 4"),
        ("profit,weight,notes\n5,4,\n1,5,2\n", "line 3: '1,5' could be"),
        ("profit,weight\n5,4\nprofit,weight\n3,2\n", "line 3 repeats the header"),
        ('profit,weight\n"1,200",4\n', "line 2: '1,200' could be a decimal"),
        ("profit,weight\n1.23457E+12,4\n", "line 2: '1.23457E+12' looks shortened"),
        ('profit,weight\n"1;2",4\n', "line 2: the profit '1;2' is not a number"),
        ("profit,weight\n5k,4\n", "line 2: the profit '5k' is not a number"),
        ("profit,weight\n$5,4\n€3,2\n", "line 3: the units $ and € are mixed"),
        ("profit,weight (kg)\n5,400 g\n", "line 2: the units kg and g are mixed"),
        ("profit,weight (kg),capacity (t)\n5,4,1\n", "line 1: the units kg and t are mixed"),
        ("profit,weight,capacity\n5,4,6\n3,2,7\n", "line 3: the capacity is 7 here and 6 above"),
        ("name,profit,weight\na,5,4\nb,3,2\nTotal,8,7\n", "line 4: 'Total' could be an item, or a total"),
        ("name,profit,weight\na,5,4\nSubtotal,5,4\nb,3,2\n", "line 3: 'Subtotal' could be an item"),
        ("name,profit,weight\na,5,4\nb,3,2\n,8,6\n", "line 4: the row could be an item, or a total"),
        ("name,profit,weight\na,5,4\nCapacity,0,6\n", "line 3: 'Capacity' is no item"),
        ("two 9\n1 4\n3 2\n", "line 1: 'two 9' could be a title"),
        ("#N/A 9\n1 4\n3 2\n", "line 1: '#N/A 9' could be a title"),
        ("about 2 9\n1 4\n3 2\n", "line 1: 'about 2 9' could be a title"),
        ("1.5 9\n5 4\n", "line 1: n is '1.5'"),
        ("-1\n9\n", "line 1: n is '-1'"),
        ("2\n5 4\n3 2\n", "line 2: '5 4' should be `capacity`"),
        ("3 9\n5 4\n3 2\n1 0 1\n", "line 4: '1 0 1' should be `profit weight`, item 3 of the 3"),
        ("2\n0 5 4\n1 3 2\n", "line 3: the file ends before `capacity`"),
        ("2\n0 5 4\n0 5 4\n9\n", "line 3: the id '0'"),
        (write("pisinger_csv").replace("-----", "") * 2, "line 12: 'first' should be `-----`"),
        (write("pisinger_csv").replace("c 9\n", ""), "line 3: 'z 7' should be `c C`"),
        (write("pisinger_csv").replace("\n", ",note\n"), "line 2: n is '4,note'"),
        (re.sub(r"(?m)^[cz] \d", r"\g<0>,,,,x", write("pisinger_csv")), "line 3: the capacity '9 x' is not"),
        (write("pisinger_csv").replace("c 9\nz 7\ntime 0.00\n", ""), "line 3: '1 3 2 0' should be `c C`"),
        ("first\nn 4\n", "line 2: the file ends before `c C`"),
    ],
)
def test_a_fault_is_named(refusal, text, message):
    assert message in refusal(text)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("last", "capacity", "message"),
    [
        ((77, -1), 9, "weight -1 is negative"),
        ((77, "heavy"), 9, "'heavy' is not a number"),
        (("nan", 77), 9, "'nan' is not a number"),
        ((77, "1e" + "9" * 30), 9, "is not a number"),
        ((77, 2**62), 9, "would overflow"),
        ((1, 1), -77, "capacity -77 is negative"),
    ],
)
def test_a_bad_number_gets_its_line(refusal, form, last, capacity, message):
    text = write(form, [*ITEMS, last], capacity)
    line = text.count("\n", 0, text.index("77")) + 1
    assert re.match(f": line {line}: .*{message}", refusal(text))


@pytest.mark.parametrize(
    ("text", "format", "expected"),
    [
        ("3,2\n4,3\n5,4\n6,5\n", "pisinger_plain", (ITEMS[1:], 2)),
        ("profit\twieght\n3\t2\n4\t3\n5\t4\n6\t5\n", "pisinger_plain", (ITEMS[1:], 2)),
        ("# profit weight\n3 2\n4 3\n5 4\n6 5\n", "pisinger_plain", (ITEMS[1:], 2)),
        ("# profit weight\n3 2\n4 3\n5 4\n6 5\n", "csv", (ITEMS, None)),
        ("2024\nprofit,weight\n3,2\n", "csv", (ITEMS[:1], None)),
        ("Instance 5\n" + write("pisinger_plain"), "pisinger_plain", (ITEMS, 9)),
    ],
)
def test_format_settles_an_ambiguous_file(read, refusal, text, format, expected):
    assert "set format" in refusal(text)
    assert read(text, format=format) == [expected]


@pytest.mark.parametrize("form", FORMS)
def test_a_wrong_format_is_refused(refusal, form):
    for other in set(FORMS) - {form}:
        assert re.search(r"line \d|format = 'csv'", refusal(write(form), format=other))


def test_an_unknown_format_and_a_missing_file(path):
    with pytest.raises(InputError, match="did you mean 'kplib'"):
        read_instances(path, format="kplip")
    with pytest.raises(InputError, match=f"^{re.escape(str(path))} cannot be read"):
        read_instances(path)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("seed", range(4))
def test_a_cut_file_is_refused_unless_it_looks_whole(read, form, seed):
    rng = random.Random(seed)
    items = [(rng.randrange(200), rng.randrange(10, 100)) for _ in range(seed + 1)]
    text = write(form, items, 75, flags=seed % 2) * (2 if form == "pisinger_csv" else 1)
    whole, last_weight_cut = read(text), [*items[:-1], (items[-1][0], items[-1][1] // 10)]
    looks_whole = {
        "csv": [[(items[:k], 75)] for k in range(1, len(items) + 1)] + [[(items[:1], c)] for c in (None, 7)],
        "pisinger_plain": [whole, [(last_weight_cut, 75)]],
        "pisinger_csv": [whole, whole[:1]],
        "kplib": [whole, [(last_weight_cut, 75)]],
        "jooken": [whole, [(items, 7)]],
    }[form]
    for size in range(1, len(text)):
        try:
            assert read(text[:size]) in looks_whole, text[:size]
        except InputError as error:
            assert re.search(r"line \d|is empty", str(error))


@pytest.mark.parametrize("form", FORMS[1:])
def test_a_lost_or_doubled_line_is_refused(refusal, form):
    lines = write(form, [(7, 2), (8, 3), (9, 4)]).splitlines(keepends=True)
    for at in (at for at, line in enumerate(lines) if line.strip() not in ("", "first")):
        for copies in (0, 2):
            assert "line " in refusal("".join([*lines[:at], lines[at] * copies, *lines[at + 1 :]]))


@pytest.mark.parametrize("form", FORMS[1:])
@pytest.mark.parametrize(("n", "message"), [(MOST_ITEMS, "line "), (MOST_ITEMS + 1, "limit is 4,194,304")])
def test_a_huge_n_takes_no_memory(refusal, form, n, message):
    tracemalloc.start()
    try:
        assert message in refusal(write(form).replace("4", str(n), 1))
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("form", FORMS)
def test_the_limit_counts_items(read, refusal, monkeypatch, form):
    monkeypatch.setattr(recognising, "MOST_ITEMS", 4)
    assert read(write(form).replace("\n", "\n\n")) == [(ITEMS, 9)]
    assert "limit" in refusal(write(form, [*ITEMS, (1, 1)]).rstrip())


@pytest.mark.parametrize(
    ("cell", "mark", "exact"),
    [("0.1", ".", "0.1"), ("1.234,5", ",", "1234.5"), ("-7%", ".", "-0.07"), (",5e3", ",", "500")],
)
def test_exact_numbers_share_the_grammar_of_floats(cell, mark, exact):
    assert parse_exact(cell, mark) == Decimal(exact)
    assert parse_number(cell, mark) == float(exact)


def test_published_files_have_their_stated_sizes(reference_file):
    optima = reference_file("knapsack/optima.csv")
    stated = defaultdict(dict)
    for row in csv.DictReader(optima.read_text().splitlines()):
        stated[optima.parent / row["file"]][row["instance"]] = int(row["n"]), Decimal(row["capacity"])
    assert set(stated) == {path for folder in {file.parent for file in stated} for path in folder.iterdir()}
    for path, sizes in stated.items():
        assert {one.name: (len(one.profits), one.capacity) for one in read_instances(path)} == sizes, path


@pytest.mark.parametrize("form", FORMS)
def test_an_integer_too_long_for_python_to_read(refusal, form):
    assert re.match(r": line \d+: the profit '9.{,300}$", refusal(write(form, [(1, 1), ("9" * 5000, 1)])))


@pytest.mark.parametrize(
    ("profit", "weight", "capacity", "message"),
    [
        (1, 0, 0, r"the profit 1.000000e\+5000 would overflow"),
        (0, -1, 0, r"the weight -1.000000e\+5000 is negative"),
        (0, 0, -1, "capacity is -10+; it must be 0 or more"),
    ],
)
def test_an_integer_too_long_for_python_to_print(profit, weight, capacity, message):
    with pytest.raises(InputError, match=message):
        solve([profit * 10**5000], [weight * 10**5000], capacity * 10**5000)
