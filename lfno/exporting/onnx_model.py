"""A neural surrogate as an ONNX model, in physical units, on one grid and for any batch."""

import json

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper

from lfno import __version__
from lfno.core.dispatch import plain_definitions
from lfno.data import ROLES
from lfno.errors import InputError, LfnoError
from lfno.exporting.checks import Trial
from lfno.exporting.onnx_graph import element_type
from lfno.exporting.onnx_recording import Recorder
from lfno.exporting.plant import channels_of
from lfno.inference.surrogate import Surrogate

_OPSET, _IR_VERSION = 17, 8  # Of 2022, which most runtimes have by now.


def serialised(surrogate: Surrogate, example: Trial, spacing: tuple[float, ...]) -> bytes:
    """Record the response to one sample, and have the model repeat that over a batch."""
    recorder = Recorder()
    node = recorder.graph.node
    given = {role: torch.from_numpy(x[:1]) for role, x in example.inputs.items()}
    for role, values in given.items():
        recorder.follow(values, [node("Unsqueeze", f"sample_{role}", [0])])
    with torch.no_grad(), plain_definitions(), recorder:
        response = surrogate(**given, steps=example.steps, spacing=spacing)
    if isinstance(result := recorder.value(response), torch.Tensor):
        raise InputError("It computes its response outside torch, where lfno cannot follow.")
    output = node("Squeeze", result.parts[0], [0])
    nodes, constants = recorder.graph.finished(output)

    def declared(name: str, like: torch.Tensor, *batch: str) -> onnx.ValueInfoProto:
        shape = [*batch, *like.shape[1:]]
        return helper.make_tensor_value_info(name, element_type(like.dtype), shape)

    samples = [declared(f"sample_{role}", values) for role, values in given.items()]
    body = helper.make_graph(nodes, "sample", samples, [declared(output, response)])
    scan = helper.make_node(
        "Scan", list(given), ["response"], body=body, num_scan_inputs=len(given)
    )
    inputs = [declared(role, values, "batch") for role, values in given.items()]
    outputs = [declared("response", response, "batch")]
    model = helper.make_model(
        helper.make_graph([scan], "surrogate", inputs, outputs, constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="lfno",
        producer_version=__version__,
    )
    helper.set_model_props(model, _metadata(surrogate, spacing))
    return model.SerializeToString()


def _metadata(surrogate: Surrogate, spacing: tuple[float, ...]) -> dict[str, str]:
    spec = surrogate.spec
    channels = {
        role: [
            {"name": x.name, "unit": x.unit, "low": x.low, "high": x.high}
            for x in channels_of(spec, role)
        ]
        for role in ROLES
        if spec.channels(role)
    }
    facts = {
        "spacing": spacing,
        "axis_units": [spec.unit("axes", axis) or "" for axis in range(len(spacing))],
        "causal": surrogate.traits.causal,
    }
    return {name: json.dumps(value) for name, value in (channels | facts).items()}


def responses(model: bytes, trials: list[Trial]) -> list[np.ndarray]:
    """Run a model in ONNX Runtime."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    try:
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        return [session.run(None, trial.inputs)[0] for trial in trials]
    except Exception as error:  # Its errors share no other base.
        raise LfnoError(f"ONNX Runtime cannot run it, so it was not written: {error}") from error
