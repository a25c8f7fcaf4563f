"""What a GPU needs of a training step to replay it as one CUDA graph, shown by tracing on a CPU."""

import pytest
import torch

import lfno

GRAPHS = []


@torch._dynamo.register_backend
def keeping_graphs(graph, inputs):
    GRAPHS.append(graph)
    return graph


def is_for_the_host(node):
    """Whether it reads a value back, or makes a tensor anywhere but on the data's device."""
    name = getattr(node.target, "__name__", str(node.target))
    makes = node.op == "call_function" and not node.all_input_nodes
    made_on_host = makes and isinstance(node.meta.get("example_value"), torch.Tensor)
    moves_data = name in ("item", "tolist", "numpy", "cpu", "nonzero", "tensor", "new_tensor")
    return moves_data or (made_on_host and "device" not in node.kwargs)


@pytest.mark.parametrize(
    ("task", "operator", "recipe", "depth"),
    [
        ("duffing_c05", "fno", "paper", {"operator.layers": 2}),
        ("duffing_c05", "lno", "paper", {}),
        ("duffing_c05", "lfno", "paper", {"operator.transient_layers": 1}),
        ("heat", "lfno", "tuned", {"operator.layers": 1}),
    ],
)
def test_a_fit_compiles_one_graph_once_with_no_work_for_the_host(
    task, operator, recipe, depth, tmp_path
):
    torch.compiler.reset()
    GRAPHS.clear()
    data = {"data.samples": 20, "data.steps": 32, "data.batch_size": 4, "data.batches_per_epoch": 3}
    options = data | depth | {"trainer.max_epochs": 2, "model.compile": "keeping_graphs"}
    lfno.fit(task=task, operator=operator, recipe=recipe, run_dir=tmp_path, options=options)
    (graph,) = GRAPHS  # A break in the graph, or a second compiling, would add another.
    assert not [node for node in graph.graph.nodes if is_for_the_host(node)]
    assert graph.graph.output_node().args[0][0].meta["example_value"].shape == ()  # The loss.
