"""A program as a study's kernel: its arguments, its templates, and the numbers that it prints or writes."""

import json
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest

from verikernels.errors import InputError
from verisweep.user_kernels.pointwise.programs.outputs import read_outputs
from verisweep.user_kernels.pointwise.programs.placeholders import filled
from verisweep.user_kernels.pointwise.returned import OutputReader

XS = "sweep: [grid: {x: [1, 2, 3]}]\n"


def script(project, body, name="sim"):
    project.put(name, f"#!/bin/sh\n{body}\n").chmod(0o755)


def study(*command, rest=XS, **keys):
    return f"kernel: {json.dumps({'command': command, **keys})}\n{rest}"


def test_a_value_stays_one_argument(project):
    texts = ["two words", "$(touch pwned); *", "'\"", "-n", "{x}", "a\nb"]
    project.put(
        "sim.py", "import json, sys\nprint(json.dumps({'codes': [*map(ord, '|'.join(sys.argv[1:]))]}))"
    )
    project.run(
        study(
            sys.executable,
            "sim.py",
            "{text}",
            "--x={x}",
            rest=f"fixed: {{x: 200}}\nsweep: [grid: {{text: {json.dumps(texts)}}}]",
        )
    )
    received = ["".join(chr(int(code)) for code in row if code == code) for row in project["codes"]]
    assert received == [f"{text}|--x=200" for text in texts]


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{a} {b} {c} {d} {e}", "200 0.1 1e-07 true hi"),
        ("{b:8.3f}|{a:.1e}|{n:04d}|{e:>4}", "   0.100|2.0e+02|0007|  hi"),
        ('{"a": {a}, "o": {"n": {n}}}', '{"a": 200, "o": {"n": 7}}'),
        ("{{a}} ${HOME} {a: 1} { a } {}", "{a} ${HOME} {a: 1} { a } {}"),
    ],
)
def test_only_placeholders_are_filled(template, expected):
    assert filled(template, {"a": 200.0, "b": 0.1, "c": 1e-7, "d": True, "e": "hi", "n": 7}) == expected


def test_templates_files_and_outputs_are_in_the_points_own_folder(project):
    script(project, 'cp in/deck.txt "$1"; echo "size = $(cat table.dat "$2" "$3" | wc -c)" > log.txt')
    project.put("deck.in", b"# caf\xe9\r\ny = {x}\r\n")
    for name, content in (("table.dat", "1"), ("base.cfg", "22"), ("m.msh", "4444"), ("out.txt", "y = 9")):
        project.put(name, content)
    keys = {"templates": {"in/deck.txt": "deck.in"}, "outputs": ["out.txt", "log.txt"]}
    rest = f"{XS}depends: table.dat\nfixed: {{mesh: m.msh}}"
    project.run(study("./sim", "out.txt", "base.cfg", "{mesh}", rest=rest, **keys))
    assert project["out_y"].tolist() == [1, 2, 3] and project["log_size"].tolist() == [7, 7, 7]
    assert (project.root / "out.txt").read_text() == "y = 9" and not project.folder.staging.exists()


@pytest.mark.parametrize("file", ["sim", "deck.in", "base.cfg", "table.dat"])
def test_the_program_and_its_files_are_part_of_the_identity(project, file):
    script(project, "cat deck")
    for name in ("deck.in", "base.cfg", "table.dat"):
        project.put(name, "y = {x}\n")
    text = study("./sim", "--config=base.cfg", templates={"deck": "deck.in"}, rest=XS + "depends: table.dat")
    assert (project.run(text), project.run(text)) == (3, 0)
    with (project.root / file).open("a") as edited:
        edited.write("\n")
    assert project.run(text) == 3


def test_a_point_that_fails_keeps_its_folder_and_its_output(project):
    cases = [
        "echo y = 1",
        "echo bad input >&2; exit 4",
        "kill -SEGV $$",
        "sleep 99",
        "echo done",
        "kill -9 $$",
    ]
    script(
        project,
        "touch left\ncase $1 in\n" + "".join(f"{k}) {body};;\n" for k, body in enumerate(cases)) + "esac",
    )
    project.threads = 2
    project.run(study("./sim", "{x}", rest="sweep: [grid: {x: [0, 1, 2, 3, 4, 5]}]\ntimeout_s: 2"))
    expected = [
        "the kernel has no check",
        "sim ended with exit code 4: bad input",
        "sim crashed (Segmentation fault)",
    ]
    expected += [
        "it was stopped after timeout_s, 2 s",
        "the output of sim: it has no numbers",
        "it was killed",
    ]
    assert [
        message[: len(start)] for message, start in zip(project["message"], expected, strict=True)
    ] == expected
    kept = [project.folder.failed / name for name in project["point_id"]]
    assert [(folder / "left").exists() for folder in kept] == [False] + [True] * 5
    assert "bad input" in kept[1].with_suffix(".log").read_text()


def test_a_check_and_replicates(project):
    script(project, "echo $(($1 * 10 + $2))")
    project.put("check.py", "def fits(x, replicate, value): return value == 10 * x + replicate and x < 3")
    project.run(
        study(
            "./sim",
            "{x}",
            "{replicate}",
            check="check.py:fits",
            verdict="reproduced",
            rest=XS + "replicates: 2",
        )
    )
    assert project["verdict"] == ["reproduced"] * 4 + ["failed"] * 2


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ("{command: [./sim, {x}]}", r'kernel.command\[1\].*write "{x}" in quotes'),
        ("{command: [./sim, 1.10, '{x}']}", "must be in quotes"),
        ("{command: ./sim}", "kernel.command.*must be a list"),
        ("{comand: [./sim]}", "kernel.comand: unknown key; did you mean 'command'"),
        ("{command: ['./sim {x}']}", "the program must be the same"),
        ("{command: ['./sim -v', '{x}']}", "each argument as an entry of its own"),
        ("{command: [./gone, '{x}']}", "no program './gone'; build it first"),
        ("{command: [sim, '{x}']}", "write ./sim"),
        ("{command: [./study.yaml, '{x}']}", "not executable"),
        ("{command: [./sim, '{x}', '>', out]}", "no shell is involved"),
        ("{command: [./sim]}", "no parameter"),
        ("{command: [./sim, '{x}', '{y}']}", "y has no default"),
        ("{command: [./sim, '{xx}']}", "unknown parameter; did you mean 'xx'"),
        ("{command: [./sim, '{x}'], outputs: ../out}", "within the point's own folder"),
        ("{command: [./sim, '{x}'], templates: {/tmp/a: sim}}", "within the point's own folder"),
        ("{command: [./sim, '{x}'], templates: {a: gone}}", "gone cannot be read"),
        ("{command: [./sim, '{x}'], check: sim}", "must be FILE.py:FUNCTION"),
    ],
)
def test_a_wrong_command_is_refused_before_the_run(project, kernel, message):
    script(project, "echo 1")
    with pytest.raises(InputError, match=message):
        project.load(f"kernel: {kernel}\n{XS}")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("12.5\n", {"value": 12.5}),
        ("1 2 3\n", {"value": [1, 2, 3]}),
        ("1\n2\n", {"value": [1, 2]}),
        ("1 2\n3 4\n", {"value": [[1, 2], [3, 4]]}),
        ("[1, 2e3, nan]", {"value": [1, 2000, np.nan]}),
        (
            'step 1 of 2\n  {"a": 1,\n "b": {"c": [1, -inf]}, "s": "inf"}\ndone\n',
            {"a": 1, "b_c": [1, -np.inf]},
        ),
        ('{"t": 0, "y": 5}\n{"t": 1, "y": 6}\n{"end": 2}\n', {"t": [0, 1], "y": [5, 6], "end": 2}),
        ('[\n {"t": 0},\n {"t": 1}\n]', {"t": [0, 1]}),
        (
            "Solver 2.1 starts\npeak = 12.5\nrun time: 3 ms\nshare=5%\n",
            {"peak": 12.5, "run_time_ms": 3, "share_percent": 5},
        ),
        ("a=1 b=2.5, c: -3\n", {"a": 1, "b": 2.5, "c": -3}),
        ("energy 1.5D+02\nerror nan\n", {"energy": 150, "error": np.nan}),
        ("name,value\npeak,3\nday,7\n", {"peak": 3, "day": 7}),
        ("y = 1\ny = 2\n", {"y": [1, 2]}),
        ("t,y\ns,-\n0,1\n1,-\n", {"t": [0, 1], "y": [1, np.nan]}),
        ("t,y\nnan,nan\n1,2\n", {"t": [np.nan, 1], "y": [np.nan, 2]}),
        ("peak,day\n3,7\n", {"peak": 3, "day": 7}),
        ("Results\n\nt;y\n0;1,5\n1;NA\n", {"t": [0, 1], "y": [1.5, np.nan]}),
        ("# t  E (J)\n0  1\n1  inf\n".replace("E (J)", "E(J)"), {"t": [0, 1], "E_J": [1, np.inf]}),
        (",t,who\n0,5,me\n1,6,you\n", {"t": [5, 6]}),
        ('{"n": 10}\nenergy = -3.5\nfinal: {"loss": 1}\n', {"n": 10, "energy": -3.5, "final_loss": 1}),
        ('{"t": 1, "y": 5}\n{"t": 2}\n{"t": 3, "y": 6}\n', {"t": [1, 2, 3], "y": [5, np.nan, 6]}),
        (
            "x = [0. 1.\n 2.]\nv = [1.0, 2.0]\nw = 1 2\n3\nz = 4",
            {"x": [0, 1, 2], "v": [1, 2], "w": [1, 2, 3], "z": 4},
        ),
        ("WARNING: too small, using x = 0.001\nx = 5\np <= 0.05\nerror: 2\n", {"x": 5, "error": 2}),
        ("\x1b[32mTotal energy ...... -76.4\x1b[0m\n", {"Total_energy": -76.4}),
        ("# t y\n# s m\n0 1\n1 2\n", {"value": [[0, 1], [1, 2]]}),
        (" [1] 1 2\n [3] 3\nDone in 2.5 long seconds\n", {"value": [1, 2, 3]}),
        ("Using 4 threads\n42.5\n", {"value": 42.5}),
        ("t y\n0 1\nWarning: step is large\n1 2\n", {"t": [0, 1], "y": [1, 2]}),
        ("n = 2\nt y\n0 1\n1 2\ntotal: 3\n", {"n": 2, "total": 3, "t": [0, 1], "y": [1, 2]}),
    ],
)
def test_outputs_are_read_as_programs_print_them(text, expected):
    outputs = OutputReader(()).read(read_outputs(text))[0]
    np.testing.assert_equal({name: np.asarray(value).tolist() for name, value in outputs.items()}, expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "it is empty"),
        ('{"a": 1, "b": ', "not valid JSON"),
        ("t,y\n0,1\n1\n", "line 3"),
        ("t,y\n0,1\n1,****\n2,3\n", "line 3, column 2: '\\*\\*\\*\\*' is no number"),
        ("t,y\n-,-\n0,1\n1,2\n", "line 2 could be units or missing values"),
        ("t,y\n\u2013,--\n0,1\n1,2\n", "line 2 could be units or missing values"),
        ("# t y\n- -\n0 1\n1 2\n", "line 2 could be units or missing values"),
        ("Failed to converge after 1000\n", "no numbers with a name"),
        ("3,14\n", "one number or two"),
        ("energy = 12,5\n", "energy is '12,5', which is no number"),
        ("x = [0. 1.\n ... 9.]\n", "line 1: its list is cut off"),
        ("t y\n0 1\n1 2\n***** *****\n", "overflowed"),
        ("t,y,y\n0,1,2\n", "twice"),
    ],
)
def test_unreadable_output_is_an_error_with_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        read_outputs(text)


def test_a_value_that_is_no_number_is_named():
    assert OutputReader(()).read(read_outputs("a = 1\nb = 1,5\nc = ***\n"))[2] == ["b", "c"]
    assert OutputReader(()).read(read_outputs("Result is 3.14\nE = (1,2)\nElapsed 2.5\n"))[2] == [
        "E",
        "line 1",
    ]


@pytest.mark.parametrize(
    "text", ["status = infeasible\ny = 1", '{"status": "INFEASIBLE"}', "Status: infeasible"]
)
def test_a_program_may_give_its_status(text):
    assert OutputReader(()).read(read_outputs(text))[1].name == "INFEASIBLE"


def test_a_program_cannot_overwrite_a_file_that_it_depends_on(project):
    script(project, 'cat restart.dat; echo "y = $1" > restart.dat')
    project.put("restart.dat", "y = 0")
    project.run(study("./sim", "{x}", rest=XS + "depends: restart.dat"))
    assert project["y"].tolist() == [0, 0, 0] and (project.root / "restart.dat").read_text() == "y = 0"


def test_points_that_overwrite_each_others_file_fail(project):
    script(project, 'cd "$(dirname "$0")"; echo $1 > "t"mp; sleep 0.2; cat "t"mp')
    project.threads = 2
    project.run(study("./sim", "{x}", rest="sweep: [grid: {x: [1, 2, 3, 4, 5, 6]}]"))
    assert project["verdict"] == ["failed"] * 6 and "overwritten each other's tmp" in project["message"][0]


def test_an_edit_beside_a_script_elsewhere_is_noticed_even_if_it_only_adds_an_output(project):
    project.put("../src/main.py", "import sys, helper\nprint('a =', sys.argv[1])")
    project.put("../src/helper.py", "")
    text = study(sys.executable, "-B", "../src/main.py", "{x}")
    project.run(text)
    project.put("../src/helper.py", "print('b = 2')")
    assert project.run(text) == 3 and project["b"].tolist() == [2, 2, 2]


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_rebuilt_library_is_noticed(project):
    project.put("main.c", '#include <stdio.h>\nint g(void);\nint main() { printf("%d", g()); }')
    for n in (1, 2):
        project.put("../lib/g.c", f"int g(void) {{ return {n}; }}")
        subprocess.run(
            ["cc", "-shared", "-fPIC", "-o", "libg.so", "g.c"], check=True, cwd=project.root / "../lib"
        )
        if n == 1:
            link = ["cc", "-o", "sim", "main.c", "-L../lib", "-lg", "-Wl,-rpath,$ORIGIN/../lib"]
            subprocess.run(link, check=True, cwd=project.root)
        assert project.run(study("./sim", "{x}")) == 3 and project["value"].tolist() == [n] * 3


def test_verify_runs_no_command_on_the_word_of_a_results_file(project, verisweep):
    script(project, "echo $1")
    project.run(study("./sim", "{x}"))
    alone = shutil.copy(project.folder.results, project.root / "alone.h5")
    assert verisweep("verify", alone, "--inputs", ".")[0] == 0
    with h5py.File(alone, "r+") as file:
        file.attrs["study"] = study("touch", str(project.root / "touched"), "{x}")
    code, printed = verisweep("verify", alone, "--inputs", ".")
    assert code == 1 and "it would run a program" in printed and not (project.root / "touched").exists()


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_example_throws_as_far_as_the_closed_form(project, verisweep):
    printed = verisweep("new", "program")[1]
    subprocess.run(printed.split("Next: ")[1].split(" && ")[0].split(), check=True, cwd=project.root)
    project.run((project.root / "program.yaml").read_text())
    expected = 30**2 * np.sin(np.radians(2 * project["angle"][:9])) / 9.81
    np.testing.assert_allclose(project["reach"][:9], expected, rtol=1e-4)
    assert (project["reach"][18:] < project["reach"][9:18]).all()
