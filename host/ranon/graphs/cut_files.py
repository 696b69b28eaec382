"""A piece on disk, in the form that `ranon run MODEL --inputs FILE` reads."""

import io
from pathlib import Path

import numpy as np
import onnx

from ranon.files.atomic import write_atomically
from ranon.graphs.cut import Piece
from ranon.graphs.inputs import samples_sha256
from ranon.graphs.onnx_summary import input_specs
from ranon.records.model import Inputs, InputsInfo

_LARGEST_INLINE_BYTES = 1 << 30


def inputs_path(model: Path) -> Path:
    return model.with_name(f"{model.stem}.inputs.npz")


def weights_path(model: Path) -> Path:
    return model.with_name(f"{model.stem}.weights")


def save_model(piece: Piece, path: Path) -> None:
    if sum(content.ByteSize() for content in piece.model.graph.initializer) <= _LARGEST_INLINE_BYTES:
        write_atomically(path, piece.model.SerializeToString())
        return
    model = onnx.ModelProto()
    model.CopyFrom(piece.model)
    weights_path(path).unlink(missing_ok=True)  # onnx would append to it.
    onnx.save(model, str(path), "protobuf", save_as_external_data=True, location=weights_path(path).name)


def save_inputs(piece: Piece, model: Path) -> Path | None:
    """A stack of samples for each input. They go by position, since a tensor's name is no safe file name."""
    names = [value.name for value in piece.model.graph.input]
    if not names:
        return None
    content = io.BytesIO()
    np.savez(content, *(np.stack([sample[name] for sample in piece.samples]) for name in names))
    write_atomically(inputs_path(model), content.getvalue())
    return inputs_path(model)


def inputs_of(piece: Piece) -> Inputs:
    first = piece.samples[0]
    specs = [
        s.model_copy(update={"shape": list(first[s.name].shape)}) for s in input_specs(piece.model.graph)
    ]
    sha256 = samples_sha256(piece.samples)
    return Inputs(
        InputsInfo(source="bisect", count=len(piece.samples), sha256=sha256, tensors=specs), piece.samples
    )
