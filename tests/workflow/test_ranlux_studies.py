import tracemalloc

import h5py
import numpy as np
import pytest

from verikernels import InputError, ranlux
from verikernels.ranlux import kernel
from verikernels.ranlux.verify import statistics

pytestmark = pytest.mark.filterwarnings("ignore:stream_seeding")


def test_points_are_the_librarys_and_are_computed_again(project, backend):
    project.run(
        """
        kernel: ranlux
        fixed: {count: 150, skip: "1180591620717411303424"}
        sweep:
          - zip: {engine: [james_lux3, ranluxpp, luscher_ranlxs0], seed: [null, "18446744073709551615", 4]}
          - zip: {streams: [1, 3], distribution: [raw, normal], stream_seeding: [consecutive, jumped]}
        replicates: 2
        keep: [numbers]
        """,
        backend=backend,
    )
    assert set(project["verdict"]) == {"reproduced"} and project["seed"][0] == "314159265"
    assert set(project["rechecked"]) == {1} and set(project["recomputed"]) == {2}
    names = kernel.KERNEL.parameters.model_fields
    for point, numbers in enumerate(project["numbers"]):
        alone = ranlux.solve(**{name: project[name][point] for name in names}, backend="cpu")
        assert (numbers[: len(alone.numbers)] == alone.numbers).all() and np.isnan(
            numbers[len(alone.numbers) :]
        ).all()
        assert project["checksum"][point] == alone.checksum
    assert len(set(project["checksum"])) == 12
    with h5py.File(project.folder.results) as file:
        assert [axis[0].name for axis in file["numbers"].dims] == ["/point", "/stream", "/draw"]


def test_consecutive_seeding_is_a_finding_with_a_warning(project):
    run = project.snakemake(
        "kernel: ranlux\nfixed: {streams: 64}\nsweep: [grid: {stream_seeding: [consecutive, jumped]}]"
    )
    assert run.returncode == 0 and run.stdout.count("study: warning: stream_seeding = consecutive") == 1
    assert project["p_streams"][0] < 1e-9 < 1e-3 < project["p_streams"][1]
    assert project["verdict"] == ["reproduced"] * 2 and [bool(text) for text in project["message"]] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("keep", "budget_s", "damaged"), [("numbers", 0, "numbers"), ("", 10, "checksum"), ("", 0.01, "sampled")]
)
def test_the_verify_job_distrusts_the_solve_job(project, monkeypatch, keep, budget_s, damaged):
    solve = kernel.KERNEL.solve

    def spoilt(*arguments):
        outcome = solve(*arguments)
        outcome.outputs[damaged].reshape(-1)[-2:] += 1
        return outcome

    monkeypatch.setattr(kernel.KERNEL, "solve", spoilt)
    project.run(f"kernel: ranlux\nfixed: {{count: 100000}}\nkeep: [{keep}]\nverify_budget_s: {budget_s}")
    assert project["verdict"] == ["failed"]


@pytest.mark.parametrize(("streams", "count"), [(1, 2**24), (2**10, 2**14), (2**20, 2)])
def test_memory_is_bounded(monkeypatch, streams, count):
    monkeypatch.setitem(statistics.CHUNK, "cpu", 2**16)
    # Each thread has a little memory of its own.
    monkeypatch.setattr("numba.get_num_threads", lambda: 1)
    options = {"streams": streams, "count": count, "numbers": False, "backend": "cpu"}
    # A first call also imports and compiles.
    ranlux.solve(**options)
    tracemalloc.start()
    found = ranlux.solve(**options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.verdict.name == "REPRODUCED" and peak < 2**23


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fixed: {engine: ranlux3}", r"fixed\.engine = 'ranlux3'.*did you mean"),
        (
            "sweep: [grid: {seed: [1, 2147483563]}]",
            "seed = 2147483563: james_lux3 takes seeds from 0 to 2147483562",
        ),
        ("fixed: {engine: clhep_ctor_lux4, seed: 16777216}", "all-zero state"),
        ("fixed: {skip: 1e29}", "must be less than"),
        ("fixed: {count: 0}", "must be at least 1"),
        ("fixed: {count: 1e12, streams: 1e9}", "streams times count is limited"),
        ("fixed: {count: 1e12}\nkeep: [numbers]", r"keep: a point's numbers would take 7\.276 TiB"),
    ],
)
def test_bad_studies(project, text, message):
    with pytest.raises(InputError, match=message):
        project.generate(f"kernel: ranlux\n{text}")


def test_seeds_that_give_one_stream_are_named_before_the_run(project, recwarn):
    text = "kernel: ranlux\nsweep: [grid: {engine: [ranluxpp, ENGINE], seed: [0, 1, 2]}]"
    project.load(text.replace("ENGINE", "james_lux3").replace("1, 2", "10, 20"))
    assert not recwarn
    with pytest.warns(UserWarning, match="neighbouring seeds give james_lux3 correlated"):
        project.load(text.replace("ENGINE", "james_lux3"))
    with pytest.warns(UserWarning, match="the seeds 0 and 1 give gsl_ranlxd2 the same numbers;"):
        project.load(text.replace("ENGINE", "gsl_ranlxd2"))
