import onnx_nodes
import pytest


@pytest.fixture(scope="module")
def results():
    return onnx_nodes.run_cases()


def test_enough_cases_pass(results):
    assert sum(result.verdict == "passed" for result in results) >= 1480, onnx_nodes.summary(results)


def test_the_rest_are_clear_refusals(results):
    assert {result.name: result.detail for result in results if result.verdict == "wrong"} == {}


def test_the_operator_table_is_current(results):
    current = onnx_nodes.manual_with_table(results)
    assert onnx_nodes.MANUAL.read_text() == current, "run: python tests/onnx_nodes.py --table"
