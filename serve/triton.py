"""A bundle as a model repository for NVIDIA's Triton Inference Server."""

from pathlib import Path

from sentinode.errors import InputError
from sentinode.formats.bundle import EXTERNAL_DATA, INPUT, MODEL, OUTPUT, VERSION, Bundle, Manifest, graph_file
from sentinode.serve.engines.choice import find_bundle
from sentinode.settings import Setting
from sentinode.system.atomic import locked, write_file

_MAX_BATCH_SIZE = 256


def write_repository(bundle: str | Path | Bundle, repository: str | Path, *, overwrite: bool = False) -> Path:
    """Add the bundle's FP32 graph to `repository`, and return the model's folder there."""
    bundle = find_bundle(bundle)
    folder = Path(repository) / MODEL
    config = folder / "config.pbtxt"
    files = {folder / VERSION / "model.onnx": (bundle.folder / graph_file("fp32")).read_bytes()}
    weights = graph_file("fp32") + EXTERNAL_DATA
    if weights in bundle.manifest.files:
        files[folder / VERSION / weights] = (bundle.folder / weights).read_bytes()
    files[config] = _config(bundle.manifest).encode()
    with locked(folder / ".lock", folder):
        for path, content in files.items():
            if not overwrite and path.exists() and path.read_bytes() != content:
                raise InputError(
                    f"{path} exists, and is not this bundle's. "
                    f"Choose another folder, or pass {Setting('overwrite', True)}."
                )
        # One model's graph must never stand beside another's threshold.
        config.unlink(missing_ok=True)
        for path, content in files.items():
            write_file(path, content)
    return folder


def _config(manifest: Manifest) -> str:
    facts = manifest.data
    lines = [
        f'name: "{MODEL}"',
        'platform: "onnxruntime_onnx"',
        f"max_batch_size: {_MAX_BATCH_SIZE}",
        f'input {{ name: "{INPUT}" data_type: TYPE_UINT8 dims: [{facts.height}, {facts.width}, 3] }}',
        f'output {{ name: "{OUTPUT}" data_type: TYPE_FP32 dims: [{len(facts.classes)}] }}',
        "dynamic_batching {}",
        # On a GPU, ONNX Runtime would compute in TF32, which keeps too few bits to match the checkpoint.
        "optimization { execution_accelerators { gpu_execution_accelerator {",
        '  name: "cuda" parameters { key: "use_tf32" value: "0" }',
        "} } }",
    ]
    for key, value in manifest.parameters.items():
        lines.append(f'parameters {{ key: "{key}" value {{ string_value: "{_escaped(value)}" }} }}')
    return "\n".join(lines) + "\n"


def _escaped(text: str) -> str:
    """For a string in protobuf's text format, which takes octal escapes of UTF-8 bytes."""
    characters = []
    for byte in text.encode():
        is_plain = ord(" ") <= byte <= ord("~") and byte not in b'"\\'
        characters.append(chr(byte) if is_plain else f"\\{byte:03o}")
    return "".join(characters)
