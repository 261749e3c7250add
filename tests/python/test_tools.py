"""The reference, the simulator, the command and the stub."""

import json
import re
import subprocess
import sys
import tomllib
import zlib

import numpy as np
import pytest

import lockstep
from lockstep import reference, sim
from lockstep.algorithms import CollectionBuilder
from support import ROOT, lists
from test_algorithms import RING


def command(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "lockstep", *map(str, arguments)], capture_output=True, text=True
    )


def test_the_reference_gives_the_documented_answers():
    assert lists(reference.evaluate("all_reduce", [np.int8([100])] * 2, op="avg")) == [[100], [100]]
    assert lists(reference.evaluate("gather", [np.uint8([1]), np.uint8([2])], root=1)) == [None, [1, 2]]
    (result, _) = reference.evaluate("allreduce", [np.float16([2])] * 2, op="premul_sum", scalars=[0.5, 3])
    assert (result.dtype, result[0]) == (np.float16, 7)
    assert reference.crc32(result) == f"{zlib.crc32(result):08x}"


def test_error_bounds_cover_another_order():
    inputs = [np.float32([value, 1]) for value in (2**24, 1, -(2**24))]
    exact, bounds = reference.evaluate("all_reduce", inputs)[0], reference.error_bounds("all_reduce", inputs)
    assert 0 < abs(inputs[0] + inputs[2] + inputs[1] - exact)[0] <= bounds[0]
    halves = [np.float16([value]) for value in (2048, 1, 1)]
    assert reference.error_bounds("all_reduce", halves)[0] > 0
    assert reference.error_bounds("all_reduce", halves, wide_partials=True)[0] == 0


@pytest.mark.parametrize(
    ("inputs", "message"),
    [([np.zeros(2), np.zeros(3)], "rank 1"), ([np.zeros(2), np.int64([1, 2])], "f64 and i64"), ([], "ranks")],
)
def test_the_reference_refuses_bad_inputs(inputs, message):
    with pytest.raises(lockstep.InvalidArgumentError, match=message):
        reference.evaluate("all_reduce", inputs)


@pytest.mark.parametrize("library", ["lockstep", "nccl"])
def test_the_simulator_agrees_with_the_command(library):
    points = sim.simulate(
        "dgx-h100", "all_reduce", [1024, 1 << 24], nodes=2, library=library, stragglers={3: 50}
    )
    flags = f"--topology dgx-h100 --nodes 2 --bytes 1K,16M --library {library} --straggler 3:50 --json"
    expected = json.loads(command("sim", *flags.split()).stdout)["points"]
    assert [it.time_us for it in points] == pytest.approx([it["time_us"] for it in expected])
    assert points[0].range_us == pytest.approx(expected[0]["range_us"])
    assert [it.algorithm for it in points] == [it["algorithm"] for it in expected]


def test_the_simulator_times_a_plan_written_in_python():
    def time_us(**conditions):
        own = CollectionBuilder().add(RING).build()
        (point,) = sim.simulate("dgx-h100", "all_gather", [1 << 26], algorithms=own, **conditions)
        assert point.algorithm == "my_ring"
        return point.time_us

    assert time_us(link_speeds={"node0/gpu0->nvswitch": 0.01}) > 2 * time_us() > 0


def test_a_calibrated_model_goes_through_a_file(tmp_path):
    model = sim.Model.calibrate([ROOT / "tests/sim/calibration/samples/two_nodes.log"])
    (tmp_path / "model.json").write_text(model.to_json())
    times = [
        sim.simulate(it, "all_reduce", [1 << 20], nodes=4)[0].time_us
        for it in (model, sim.Model.read(tmp_path / "model.json"))
    ]
    assert model.library == "nccl"
    assert times[0] == pytest.approx(times[1], rel=1e-4)


def test_the_command_keeps_its_exit_status():
    assert command("check", "--collective", "barrier", "--ranks", 2).returncode == 0
    assert command("check", "--collective", "nothing").returncode == 2


@pytest.mark.parametrize("name", ["host", "emu"])
def test_the_example_runs(name, monkeypatch):
    monkeypatch.setenv("LOCKSTEP_BACKEND", name)
    assert (
        subprocess.check_output([sys.executable, ROOT / "docs/examples/four_ranks.py"]) == b"[10. 20. 30.]\n"
    )


def test_the_manuals_examples_run(monkeypatch, capsys):
    monkeypatch.setenv("LOCKSTEP_RANK", "0")
    monkeypatch.setenv("LOCKSTEP_SIZE", "1")
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL):
        exec(example, names)
    assert lists(names["outputs"]) == [[100], [100]]
    assert f"\n{1 << 30} " in capsys.readouterr().out
    assert names["point"].algorithm == "my_ring"


def test_the_version_and_the_stub_are_current(tmp_path):
    assert tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"] == lockstep.__version__
    stub = tmp_path / "_native.pyi"
    subprocess.check_call(
        [sys.executable, "-m", "nanobind.stubgen", "-q", "-P", "-m", "lockstep._native", "-o", stub]
    )
    kept = (ROOT / "harness/python/lockstep/_native.pyi").read_text()
    assert stub.read_text() == kept, "build the target lockstep_python_stub"
