import multiprocessing
import os
import signal
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from conftest import DIT, parse_model

pd = pytest.importorskip("precision_diff", reason="needs PDIFF_BUILD_PYTHON", exc_type=ModuleNotFoundError)

POLICIES = {
    "bf16": {"precision": "bf16", "per_layer": True},
    "fp16": {"precision": "fp16", "tensors": "all"},
    "u16": {"precision": "u16"},
    "smoothed int8": {"precision": "int8", "smooth": 0.5, "calibration_method": "percentile"},
}


def untimed(value):
    if isinstance(value, list):
        return list(map(untimed, value))
    if hasattr(value, "items"):
        return {key: untimed(item) for key, item in value.items() if not key.endswith("seconds")}
    return value


def compared_one_by_one(model, policies, **options):
    return {label: untimed(pd.compare(model, **own, **options)) for label, own in policies.items()}


@pytest.fixture(scope="module")
def job():
    options = {"dim": {"L": 300}, "samples": 7, "min_sqnr": 36}
    return options, compared_one_by_one(DIT / "dit.onnx", POLICIES, **options)


def test_a_process_pool_gives_the_same_bits(job):
    options, expected = job
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        result = pd.sweep(DIT / "dit.onnx", POLICIES, executor=pool, samples_per_task=3, **options)
    assert untimed(result) == expected
    assert result["bf16"].findings
    assert list(result.to_dataframe().policy) == list(POLICIES)


class LosingAWorker(Executor):
    """Kills a worker process of its own cluster once the sweep is under way."""

    def __init__(self, client, after):
        self.executor, self.left = client.get_executor(), after
        self.victim = next(iter(client.run(os.getpid).values()))

    def submit(self, *arguments):
        future = self.executor.submit(*arguments)
        self.left -= 1
        if self.left == 0:
            future.add_done_callback(lambda _: os.kill(self.victim, signal.SIGKILL))
        return future


def test_a_dask_cluster_that_loses_a_worker_gives_the_same_bits(job):
    from distributed import Client, LocalCluster

    options, expected = job
    policies = {label: POLICIES[label] for label in ("fp16", "u16")}
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster) as client:
        executor = LosingAWorker(client, after=5)
        result = pd.sweep(DIT / "dit.onnx", policies, executor=executor, samples_per_task=1, **options)
        assert executor.victim not in client.run(os.getpid).values()
    assert untimed(result) == {label: expected[label] for label in policies}


@pytest.mark.parametrize("rng", range(3), indirect=True)
def test_samples_in_memory_of_many_shapes_with_a_fault_in_one(rng):
    model = parse_model("g (float[n] x) => (float[n] y) { s = Mul(x, x)\n r = Sqrt(s)\n y = Add(r, x) }")
    inputs = [rng.standard_normal(size, np.float32) for size in [0, *rng.integers(1, 100_000, 8)]]
    faulty = int(rng.integers(2, 9))
    inputs[faulty] *= 1000
    policies = {"fp16": {"precision": "fp16"}, "u8": {"precision": "u8", "calibration": inputs[1:2] * 12}}
    expected = compared_one_by_one(model, policies, inputs=inputs)
    for executor in ThreadPoolExecutor(3), None:
        result = pd.sweep(model, policies, inputs=iter(inputs), executor=executor, tasks_in_flight=2)
        assert untimed(result) == expected
    assert result["fp16"].findings[0]["sample"] == faulty


def test_two_models_and_files_of_samples(tmp_path, rng):
    models = [parse_model(f"g (float[n] x) => (float[n] y) {{ y = {op}(x) }}") for op in ("Tanh", "Erf")]
    for index in range(6):
        np.save(tmp_path / f"{index}.npy", rng.standard_normal(50, np.float32))
    result = pd.sweep(models[0], ["u8"], candidate=models[1], inputs=tmp_path, executor=ThreadPoolExecutor(2))
    assert untimed(result["u8"]) == untimed(pd.compare(*models, precision="u8", inputs=tmp_path))
    np.save(tmp_path / "6.npy", np.ones((2, 2)))
    with pytest.raises(pd.Error, match="6.npy"):
        pd.sweep(models[0], ["u8"], inputs=tmp_path, executor=ThreadPoolExecutor(2))


def test_mismatches_survive_the_workers():
    options, policies = {"dim": {"L": 8}, "samples": 3, "atol": 0.01}, {"bf16": {"precision": "bf16"}}
    with ThreadPoolExecutor(2) as pool:
        result = pd.sweep(DIT / "dit.onnx", policies, executor=pool, samples_per_task=1, **options)
    assert untimed(result) == compared_one_by_one(DIT / "dit.onnx", policies, **options)
    assert result.to_dataframe().mismatches[0] > 0
