"""Graphs of other makers' shapes become a bundle's graph, and give what PyTorch gives in any batch."""

import numpy as np
import onnx
import pytest
import timm
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode
from torchvision.models import VisionTransformer

from sentinode.errors import InputError
from sentinode.export.graphs.reference import Reference
from sentinode.export.importing.foreign import ForeignModel, read_onnx
from sentinode.export.importing.wrapping import Readout, bundle_graph, graph_multiply_adds
from sentinode.formats.imported import Preprocessing
from sentinode.images import PatchShape
from tests.foreign_models import MEAN, STD, Around, normalised, small_resnet, write_onnx
from tests.made import drawn

SIDE = 32
SHAPE = PatchShape(SIDE, SIDE)
PIXELS = drawn(5, side=SIDE)[0]


def timm_vit():
    return timm.models.VisionTransformer(SIDE, 8, num_classes=2, embed_dim=24, depth=1, num_heads=3)


def torchvision_vit():
    """Its attention puts the tokens before the batch."""
    network = VisionTransformer(SIDE, 8, num_layers=1, num_heads=3, hidden_dim=24, mlp_dim=48, num_classes=2)
    nn.init.normal_(network.heads.head.weight)
    return network


def flattening():
    body = nn.Sequential(nn.Conv2d(3, 4, 4, 4), nn.ReLU())
    return nn.Sequential(Around(body, after=lambda maps: maps.reshape(maps.size(0), -1)), nn.Linear(256, 2))


def resizing():
    return Around(small_resnet(), before=lambda images: nn.functional.interpolate(images, (48, 48), mode="bilinear"))


def graph_of(path, preprocessing=None, shape=SHAPE):
    preprocessing = preprocessing or Preprocessing(mean=MEAN, std=STD)
    foreign = ForeignModel(read_onnx(path), path.name, shape, preprocessing.resize_px, 2, 1)
    return bundle_graph(foreign, preprocessing, Readout([0, 1], [1, 1]), shape, PIXELS[:3])


def check_gives(model, network, images):
    onnx.checker.check_model(model, full_check=True)
    with torch.no_grad():
        expected = network.eval()(images).numpy()
    assert np.ptp(expected, axis=0).max() > 1e-3
    for count in (1, 5):
        np.testing.assert_allclose(Reference(model, 1)(PIXELS[:count]), expected[:count], atol=2e-5)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("build", [small_resnet, flattening, resizing, timm_vit, torchvision_vit])
@pytest.mark.parametrize(("batch", "dynamo"), [(1, False), (4, False), pytest.param(1, True, marks=pytest.mark.slow)])
def test_a_fixed_batch_is_freed(build, batch, dynamo, tmp_path):
    network = build()
    path = write_onnx(network, tmp_path / "model.onnx", (batch, 3, SIDE, SIDE), dynamo=dynamo)
    check_gives(graph_of(path), network, normalised(PIXELS))


def test_a_batch_that_is_only_declared_open_is_freed_too(tmp_path):
    network = flattening()
    model = onnx.load(write_onnx(network, tmp_path / "model.onnx", (1, 3, SIDE, SIDE)))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "N"
    onnx.save(model, tmp_path / "model.onnx")
    check_gives(graph_of(tmp_path / "model.onnx"), network, normalised(PIXELS))


@pytest.mark.parametrize("opset", [9, 13, 20])
def test_old_opsets_and_weights_among_the_inputs(opset, tmp_path):
    network = small_resnet()
    options = {"opset_version": opset, "keep_initializers_as_inputs": True, "do_constant_folding": False}
    model = graph_of(write_onnx(network, tmp_path / "model.onnx", (1, 3, SIDE, SIDE), **options))
    check_gives(model, network, normalised(PIXELS))
    assert "BatchNormalization" not in {node.op_type for node in model.graph.node}


def test_channels_last_blue_first_and_resized_with_an_open_size(tmp_path):
    network = small_resnet()
    as_keras = Around(network, before=lambda images: images.permute(0, 3, 1, 2), after=lambda logits: logits.softmax(1))
    open_axes = {"input": {0: "batch", 1: "height", 2: "width"}}
    path = write_onnx(as_keras, tmp_path / "model.onnx", (1, 56, 56, 3), dynamic_axes=open_axes)
    model = graph_of(path, Preprocessing(mean=MEAN, std=STD, bgr=True, resize_px=56))
    check_gives(model, network, nn.functional.interpolate(normalised(PIXELS), 56, mode="bilinear").flip(1))


def test_one_channel_is_for_grey_patches(tmp_path):
    network = nn.Sequential(nn.Conv2d(1, 3, 1), small_resnet())
    path = write_onnx(network, tmp_path / "model.onnx", (1, 1, SIDE, SIDE))
    check_gives(graph_of(path, shape=PatchShape(SIDE, SIDE, grey=True)), network, normalised(PIXELS)[:, :1])
    with pytest.raises(InputError, match="takes 1-channel images"):
        graph_of(path)


def test_the_logits_are_found_among_other_outputs(tmp_path):
    network = small_resnet()
    three = Around(network, after=lambda logits: (logits.repeat(1, 8), logits.softmax(1), logits, logits.argmax(1)))
    check_gives(graph_of(write_onnx(three, tmp_path / "a.onnx", (1, 3, SIDE, SIDE))), network, normalised(PIXELS))
    two_heads = Around(network, after=lambda logits: (logits, -logits))
    with pytest.raises(InputError, match="unclear which"):
        graph_of(write_onnx(two_heads, tmp_path / "b.onnx", (1, 3, SIDE, SIDE)))


def test_scores_that_depend_on_the_batch_are_refused(tmp_path):
    network = Around(small_resnet(), before=lambda images: images - images.mean())
    with pytest.raises(InputError, match="depends on the rest of the batch"):
        graph_of(write_onnx(network, tmp_path / "model.onnx", (1, 3, SIDE, SIDE)))


@pytest.mark.parametrize(
    ("build", "shape", "cause"),
    [
        (small_resnet, (1, 3, 224, 224), "224 x 224 px, not 32 x 32.*`resize_px=224`"),
        (lambda: small_resnet(1000), (1, 3, SIDE, SIDE), "1,000 numbers for each patch, and the data has 2"),
        (lambda: nn.Linear(8, 2), (1, 8), "takes 2 dimensions"),
        (lambda: Around(small_resnet(), after=lambda logits: logits.argmax(1)), (1, 3, SIDE, SIDE), "gives int64"),
        (lambda: Around(small_resnet().half(), before=torch.Tensor.half), (1, 3, SIDE, SIDE), "Import the FP32 model"),
    ],
)
def test_what_is_no_such_classifier_is_refused(build, shape, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        graph_of(write_onnx(build(), tmp_path / "model.onnx", shape))


def test_files_that_are_no_whole_model_are_refused(tmp_path):
    path = write_onnx(small_resnet(), tmp_path / "model.onnx")
    torch.save(small_resnet().state_dict(), tmp_path / "model.pt")
    (tmp_path / "cut.onnx").write_bytes(path.read_bytes()[:5000])
    (tmp_path / "empty.onnx").touch()
    for name in ("model.pt", "cut.onnx", "empty.onnx"):
        with pytest.raises(InputError, match="is not an ONNX model"):
            read_onnx(tmp_path / name)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="model.onnx.data")
    assert read_onnx(path).ByteSize() > path.stat().st_size
    (tmp_path / "model.onnx.data").unlink()
    with pytest.raises(InputError, match=r"another file.*model\.onnx\.data"):
        read_onnx(path)


def test_weights_are_found_behind_links_but_not_outside_the_models_folder(tmp_path):
    network = small_resnet()
    path = write_onnx(network, tmp_path / "graph", (1, 3, SIDE, SIDE))
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="model.data")
    (snapshot := tmp_path / "snapshot").mkdir()
    (link := snapshot / "model.onnx").symlink_to(path)
    check_gives(graph_of(link), network, normalised(PIXELS))
    (snapshot / "model.data").symlink_to((tmp_path / "model.data").rename(tmp_path / "blob"))
    check_gives(graph_of(link), network, normalised(PIXELS))

    model = onnx.load(path, load_external_data=False)
    next(each for each in model.graph.initializer if each.external_data).external_data[0].value = "../blob"
    (snapshot / "outside.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match="beside it"):
        read_onnx(snapshot / "outside.onnx")


def test_the_work_is_what_pytorch_counts(tmp_path):
    network = small_resnet()
    model = graph_of(write_onnx(network, tmp_path / "model.onnx", (1, 3, SIDE, SIDE)))
    with FlopCounterMode(display=False) as counter:
        network(normalised(PIXELS[:1]))
    assert graph_multiply_adds(model, PIXELS[0]) == counter.get_total_flops() // 2


def test_one_logit_that_a_batch_of_one_squeezes_to_a_number_is_freed(tmp_path):
    network = flattening()
    squeezed = Around(network, after=lambda logits: logits[:, 1:].squeeze())
    path = write_onnx(squeezed, tmp_path / "model.onnx", (1, 3, SIDE, SIDE))
    foreign = ForeignModel(read_onnx(path), path.name, SHAPE, None, 2, 1)
    model = bundle_graph(foreign, Preprocessing(mean=MEAN, std=STD), Readout([0], [1]), SHAPE, PIXELS[:3])
    check_gives(model, Around(network, after=lambda logits: logits[:, 1:]), normalised(PIXELS))
