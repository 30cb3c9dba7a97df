import csv

import h5py
import numpy as np
import pytest

from verikernels import InputError

TOYS = "kernel: toy\nfixed: {length: 3}\nsweep: [grid: {x: [1, 2, 3]}]\n"
LIFE = "kernel: lifecycle\nfixed: {n_ages: 4, n_assets: 20, n_income: 2, a_max: 9}\n"


def attribute(project, name):
    with h5py.File(project.folder.results) as file:
        return file.attrs.get(name)


def test_distance_and_best_point(project):
    project.run(TOYS + "targets: {square: {value: 5, weight: 4}, ramp: [2, null, 7]}")
    np.testing.assert_allclose(project["distance"] ** 2, [64 + 1 + 16, 4 + 0 + 9, 64 + 1 + 4], rtol=1e-15)
    assert attribute(project, "best_point") == 1
    stored = [list(project[f"targets/{name}"]) for name in ("output", "at", "value", "weight")]
    assert stored == [["square", "ramp", "ramp"], ["", "0", "2"], [5, 2, 7], [4, 1, 1]]
    with project.folder.summary.open() as file:
        assert [float(row["distance"]) for row in csv.DictReader(file)] == project["distance"].tolist()


def test_changing_targets_computes_only_points_that_lack_an_output(project):
    assert project.run(TOYS + "targets: {square: 1}") == 3 and attribute(project, "best_point") == 0
    assert project.run(TOYS + "targets: {square: 9}") == 0 and attribute(project, "best_point") == 2
    project.put("ramp.csv", "rung,ramp\n1,3\n")
    assert project.run(TOYS + "targets: ramp.csv") == 3 and attribute(project, "best_point") == 1
    state = project.plan.header.state
    project.put("ramp.csv", "rung,ramp\n1,2\n")
    assert project.run() == 0 and attribute(project, "best_point") == 0 and project.plan.header.state != state
    assert project.run(TOYS) == 0 and attribute(project, "best_point") is None
    assert project.run(LIFE + "targets: {wealth_gini: 0.5}") == 1
    assert project.run(LIFE + "targets: {mean_assets: [0, 1, 1, 0]}") == 0


def test_a_scalar_in_a_file_by_age_needs_no_age(project):
    project.put("t.csv", "age,mean_assets,wealth_gini,weight\n1,2,,1\n,,0.8,5\n")
    found = [(t.output, t.at, t.value, t.weight) for t in project.load(LIFE + "targets: t.csv").targets]
    assert found == [("mean_assets", [[1]], [2], [1]), ("wealth_gini", [[]], [0.8], [5])]


@pytest.mark.parametrize("targets", ["t.csv", "{wealth_gini: t.csv, welfare: t.csv}"])
@pytest.mark.parametrize(
    "content",
    [
        "moment,value\nwealth_gini,0.5\nwelfare,-2\n",
        "name,value\nwealth_gini,0.5\nwelfare,-2\n",
        "value,what\n0.5,wealth_gini\n-2,welfare\n",
        ",value\nwealth_gini,0.5\nwelfare,-2\n",
        ",moment,value\n0,wealth_gini,0.5\n1,welfare,-2\n",
        "target,value\nwealth_gini,0.5\nwelfare,-2\n",
        "moment,2019\nwealth_gini,0.5\nwelfare,-2\n",
        "# moment,value\nwealth_gini,0.5\nwelfare,-2\n",
        "# moments, data\nmoment,value\nwealth_gini,0.5\nmoment,value\nwelfare,-2\n",
        "Survey;2019\n\nStatistic;Target;Source\nWealth Gini;0,5;a\nWelfare;-2;b\nFrom the survey\n",
        "wealth_gini,0.5\nwelfare,-2\n",
    ],
)
def test_a_row_for_each_target(project, targets, content):
    project.put("t.csv", content)
    found = {t.output: (t.value, t.weight) for t in project.load(LIFE + f"targets: {targets}").targets}
    assert found == {"wealth_gini": ([0.5], [1]), "welfare": ([-2], [1])}


def test_rows_may_be_for_outputs_called_value_or_weight(project):
    project.put("t.csv", "output,age,asset,income,value\nvalue,1,2,0,7\nwelfare,,,,3\n")
    found = [(t.output, t.at, t.value) for t in project.load(LIFE + "targets: t.csv").targets]
    assert found == [("value", [[1, 2, 0]], [7]), ("welfare", [[]], [3])]
    project.put("t.csv", "output,value,weight\nweight,5,2\nprofit,7,3\n")
    study = project.load("kernel: knapsack\nfixed: {family: circle, n_items: 3}\ntargets: t.csv")
    assert [(t.output, t.value, t.weight) for t in study.targets] == [
        ("weight", [5], [2]),
        ("profit", [7], [3]),
    ]


def test_an_output_called_weight_does_not_weigh_the_other_targets(project):
    project.put("items.csv", "profit,weight\n3,2\n4,3\n")
    project.put("t.csv", "profit,weight\n7,5\n")
    study = "kernel: knapsack\nfixed: {file: items.csv, capacity: 5}\ntargets: "
    for targets, expected in [
        ("t.csv", [([7], [1]), ([5], [1])]),
        ("{profit: t.csv, weight: 't.csv:weight'}", [([7], [1]), ([5], [1])]),
        ("{profit: t.csv, weight: 4}", [([7], [5]), ([4], [1])]),
    ]:
        assert [(t.value, t.weight) for t in project.load(study + targets).targets] == expected


@pytest.mark.parametrize("content", ["ramp\n1\n\n3\n", '1\n2\n""\n3\n', "ramp\n# none for 0\n\n3\n"])
def test_an_empty_row_does_not_move_the_targets_after_it(project, content):
    project.put("t.csv", content)
    with pytest.raises(InputError, match="line 3 is empty; write NA"):
        project.load(TOYS + "targets: {ramp: t.csv}")
    project.put("t.csv", "Title\n\nramp\n1\nNA\n3\n\n")
    assert project.load(TOYS + "targets: {ramp: t.csv}").targets[0].at == [[0], [2]]


def test_only_a_sound_point_can_be_the_best(project):
    sweep = "sweep: [zip: {x: [2, 2, 2, 5, 2], fault: [raise, limit, failed, none, none], "
    sweep += "length: [2, 2, 2, 2, 1]}]"
    project.run(f"kernel: toy\n{sweep}\ntargets: {{ramp: {{at: 1, value: 3}}, steps: 2}}")
    np.testing.assert_array_equal(project["distance"], [np.nan, 0, 0, 3, np.nan])
    assert attribute(project, "best_point") == 3
    project.run(TOYS + "targets: {ramp: {at: 7, value: 3}}")
    assert attribute(project, "best_point") is None and "no best point" in attribute(project, "warnings")


def test_an_entry_of_an_array_with_several_dimensions(project):
    project.run(LIFE + "targets: {value: {at: [[0, 3, 1], [2, 0, 0]], value: [1, -1]}}")
    value = project["value"][0]
    assert project["distance"] == pytest.approx(np.hypot(value[0, 3, 1] - 1, value[2, 0, 0] + 1), rel=1e-15)


@pytest.mark.parametrize(
    ("targets", "content"),
    [
        ("{mean_assets: {value: [null, 1.5, 9, 2], weight: [1, 1, 0, 3]}}", ""),
        ("{mean_assets: {at: [21, 23], origin: 20, value: [1.5, 2], weight: [1, 3]}}", ""),
        ("t.csv", "age,mean_assets,weight\n1,1.5,1\n2,,\n3,2,3\n"),
        ("t.csv", "Survey of 2019\n\nAge;Mean Assets;Weight;Source\n0;#N/A;1;\n1;1,5;1;a\n3;2;3;b\n"),
        ("{mean_assets: t.csv}", "age\twealth\tweight\n1\t1.5\t1\n3\t2\t3\n"),
        (
            "{mean_assets: {value: 't.csv:mean', origin: 20}}",
            "age,median,mean,weight\n21,1,1.5,1\n23,1,2,3\n",
        ),
        ("{mean_assets: {value: t.csv, weight: [1, 1, 1, 3]}}", "NA\n1.5\nNA\n2\n"),
        ("{mean_assets: {value: t.csv, weight: [1, 1, 1, 3]}}", ",1.5,,2,,\n"),
        ("{mean_assets: t.csv}", "age,value,weight\n1,1.5,1\n3,2,3\n"),
        ("{mean_assets: t.csv}", "age,asset,weight\n1,1.5,1\n3,2,3\n"),
        ("{mean_assets: t.csv}", "age,0,1,3\nmean_assets,,1.5,2\nweight,,1,3\n"),
        ("t.csv", "moment,age,value,weight\nmean_assets,1,1.5,1\nwelfare,,NA,\nmean_assets,3,2,3\n"),
        ("t.csv", "Output,Data,Weight\nmean_assets,,\nmean_assets,1.5,1\n\nmean_assets,,\nmean_assets,2,3\n"),
        ("{mean_assets: t.csv}", "age,name,value,weight\n1,mean_assets,1.5,1\n,x,7,\n3,mean_assets,2,3\n"),
        (
            "{mean_assets: {value: 't.csv:2022', origin: 20, weight: [1, 3]}}",
            "moment,age,2019,2022\nmean_assets,21,1,1.5\nmean_assets,23,1,2\n",
        ),
        ("{mean_assets: {value: 't.csv:2022', weight: [1, 3]}}", "age,2019,2022\n1,1,1.5\n3,1,2\n"),
    ],
)
def test_ways_to_write_the_same_targets(project, targets, content):
    project.put("t.csv", content)
    (target,) = project.load(LIFE + f"targets: {targets}").targets
    assert (target.output, target.at, target.value, target.weight) == (
        "mean_assets",
        [[1], [3]],
        [1.5, 2],
        [1, 3],
    )


@pytest.mark.parametrize(
    ("targets", "content", "message"),
    [
        (
            "{wealth_giny: 0.5}",
            "",
            "targets.wealth_giny: is no output of lifecycle; did you mean 'wealth_gini'",
        ),
        ("{late_values: 1}", "", "is no output"),
        ("[welfare]", "", "must be {output: wanted value}"),
        ("{}", "", "must be {output: wanted value}"),
        ("{welfare: true}", "", "must be a finite number"),
        ("{welfare: .nan}", "", "must be a finite number"),
        ("{welfare: [1, 2]}", "", "is one number"),
        ("{welfare: {value: 1, wieght: 2}}", "", "did you mean 'weight'"),
        ("{welfare: {weight: 2}}", "", "value is missing"),
        ("{welfare: {value: 1, weight: -1}}", "", "weight is negative"),
        ("{welfare: {value: 1, weight: 0}}", "", "no value has a weight above 0"),
        ("{mean_assets: 1}", "", "runs along age"),
        ("{mean_assets: [1, 2, 3]}", "", "there are 3 values, and the length along age is 4"),
        ("{mean_assets: [1, [2, 3]]}", "", "must be a finite number"),
        ("{mean_assets: {value: [1, 2], at: [0]}}", "", "at must give the age of each of the 2"),
        ("{mean_assets: {value: [1, 2], at: [1, 1]}}", "", "age 1 is there twice"),
        ("{mean_assets: {value: 1, at: 0.5}}", "", "there is no age 0.5"),
        ("{mean_assets: {value: [1, 2], at: [0, 1], weight: [1]}}", "", "1 weights for 2"),
        ("{mean_assets: {value: [1, 2, 3, 4], origin: 20}}", "", "origin needs"),
        ("{mean_assets: {2: 1}}", "", "under at"),
        ("{mean_assets: gone.csv}", "", "cannot be read"),
        ("t.csv", "age,mean_assets\n25,1\n", "no age 25; it is a whole number from 0 to 3.*origin"),
        ("t.csv", "age,mean_assets\n,1\n", "line 2: .*age"),
        ("t.csv", "age,mean_asets\n1,1\n", "did you mean 'mean_assets'"),
        ("t.csv", "age,welfare\n1,1\n2,1\n", "welfare is one number"),
        ("t.csv", "1\n2\n", "names no output"),
        ("t.csv", "age,mean_assets\n25,1\n", "mean_assets: {value: ..., origin"),
        ("t.csv", "age,mean_assets,weight\n1,1,\n", "line 2: the cell is empty under weight"),
        ("t.csv", "moment,value\nwealth_giny,1\n", "line 2: 'wealth_giny' is no output; did you mean"),
        ("t.csv", "name,target\ngini,1\nwelfare,2\n", "line 2: 'gini' is no output"),
        ("t.csv", "gini,1\nwelfare,2\n", "line 1: 'gini' is no output"),
        ("t.csv", "moment,value,wieght\nwelfare,1,2\n", "'wieght' would not be read; did you mean 'weight'"),
        ("t.csv", "moment,value\nwelfare,1\nwelfare,2\n", "welfare is one number"),
        ("t.csv", "moment,value\nwelfare,high\n", "line 2: 'high' is not a finite number"),
        ("t.csv", "moment,value\nwelfare,NA\n", "no number under value"),
        ("t.csv", "moment,value\nwelfare,0,5\n", "put numbers with commas in quotes"),
        ("t.csv", "moment,age,value\nwealth_gini,2,1\n", "line 2: wealth_gini has no age"),
        ("{wealth_gini: t.csv}", "name,value\nwelfare,1\n", "no row for wealth_gini"),
        ("{mean_assets: t.csv}", "moment,age,value\nmean_assets,1,1\n,2,1\n", "line 3: name the output"),
        ("{mean_assets: t.csv}", "moment,age,value\nmean_assets,1,1\nmean_asets,2,1\n", "line 3: .* no out"),
        ("{wealth_gini: 80%}", "", "'80%' is text; write a number without"),
        ("{mean_assets: t.csv}", "age,mean_income\n1,1\n", "no column 'mean_assets'"),
        ("{mean_assets: t.csv}", "age,mean_assets,weights\n1,1,2\n", "'weights' would not be read"),
        ("{mean_assets: t.csv}", "Age group,mean_assets\n3,1\n2,2\n1,3\n0,4\n", "columns: {age: Age group}"),
    ],
)
def test_bad_targets_are_refused(project, targets, content, message):
    project.put("t.csv", content)
    with pytest.raises(InputError, match=message):
        project.load(LIFE + f"targets: {targets}")
