"""The entry points, and the private interfaces that can be tried with no GPU."""

import subprocess
import sys
import warnings

import pytest
import torch

import cudag
from cudag.torch import _internals, _nodes


def run(program):
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_pytorch_is_imported_only_when_used():
    run("import sys, cudag; assert 'torch' not in sys.modules; cudag.torch.graph")


def test_a_task_may_free_a_tensor_over_cudags_memory():
    """PyTorch calls the tensor's deleter without the GIL."""
    run("""if True:
        import cudag, torch
        data, dag = cudag.Dag(), cudag.Dag()
        data.buffer("x", 4096, "f32")
        views = [cudag.Runtime.sim().load(data).view("x") for _ in range(3)]
        dag.host("free", lambda: torch.from_dlpack(views.pop()).sum())
        exe = cudag.Runtime.sim().load(dag)
        while views:
            exe.run()
    """)


def test_the_backend_is_found_with_no_import():
    run("import torch._dynamo as dynamo; assert dynamo.lookup_backend('cudag').__module__.startswith('cudag.torch')")


def test_on_the_cpu_the_backend_runs_inductors_code_and_warns_once():
    compiled, x = torch.compile(lambda x: x @ x, backend="cudag"), torch.randn(8, 8)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert all(torch.equal(compiled(x), x @ x) for _ in range(3))
    assert [str(each.message) for each in caught if "cudag" in str(each.message)] == [
        "cudag runs Inductor's code without a graph: its arguments must be on one GPU, and are on cpu"
    ]


def test_another_version_of_pytorch_is_refused(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.110.0")
    for start in lambda: cudag.torch.graph(torch.sin), lambda: cudag.torch.backend(None, []):
        with pytest.raises(cudag.UnavailableError, match=r"PyTorch 2\.11 for CUDA, and this is PyTorch 2\.110\.0"):
            start()


@pytest.mark.parametrize("spare", [-1, "much", float("nan")])
def test_a_bad_amount_of_memory_is_refused(spare):
    with pytest.raises(cudag.InvalidError, match="`spare_mib` is"):
        cudag.torch.graph(torch.sin, spare_mib=spare)


def test_the_tables_of_workspaces_have_the_expected_layout():
    for table in _internals._workspace_tables():
        old = table.exchange(None)
        empty = table.exchange(old)
        assert old[4] > 0 or old[1:] == empty[1:]


def test_a_snapshot_of_a_pool_keeps_its_references():
    pool = [int("1000001"), int("1000002")]
    before = list(map(sys.getrefcount, pool))
    size = _internals.pool_bytes(tuple(pool))
    after = list(map(sys.getrefcount, pool))
    assert (size, after) == (0, before)


def test_each_edge_keeps_its_kind_with_a_driver_that_gives_a_whole_call_the_firsts(monkeypatch):
    early, graph = 0x10001, [(1, 2, 0), (2, 3, 0)]

    def call(function, _graph, firsts, seconds, data, count):
        for edge in zip(firsts, seconds, [data[0]] * count, strict=True):
            (graph.append if "Add" in function else graph.remove)(edge)

    monkeypatch.setattr(_nodes, "_call", call)
    monkeypatch.setattr(_nodes.Nodes, "_edges", lambda _: list(graph))
    nodes = _nodes.Nodes.__new__(_nodes.Nodes)
    nodes._graph = 0
    for wanted in [(1, 2, early), (1, 3, 0), (2, 4, 0), (4, 5, early)], [(1, 2, 0), (2, 3, early)], []:
        nodes._connect(wanted)
        assert graph == wanted
