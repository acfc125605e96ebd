import json
from functools import partial

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional

from sentinode.errors import InputError, UnavailableError, UsageError
from sentinode.formats.run import Run
from sentinode.train import distill, train
from sentinode.train.loop.hardware import Hardware
from sentinode.train.loop.step import Step
from sentinode.train.networks import timm_names
from sentinode.train.networks.network import Network, load_run
from sentinode.train.runs.recipes import resolve, weights_path
from tests.forked import Forked
from tests.made import drawn, write_pcam

PIXELS = torch.from_numpy(drawn(4, side=80)[0])
BRIEFLY = {"epochs": 1, "batch_size": 8, "augmentations": [], "device": "cpu", "threads": 1}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    return write_pcam(write_pcam(root, "train", *drawn(16, side=80)), "valid", *drawn(8, seed=1, side=80))


def saved(path, name, **arguments):
    """One of timm's networks as its author would publish it, with its classifier."""
    model = timm.create_model(name, **arguments).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    save_file(model.state_dict(), path)
    return model


def network_of(name, weights=None, side=80, **settings):
    resolved = resolve(backbone=f"timm/{name}", weights=weights or "none", **settings)
    return Network(resolved, 2, weights, (side, side)).eval()


@pytest.mark.parametrize("name", ["test_efficientnet", "test_convnext", "test_vit"])
def test_its_features_are_those_of_timms_own_network(name, tmp_path):
    model = saved(tmp_path / "weights.safetensors", name)
    config = model.pretrained_cfg
    network = network_of(name, tmp_path / "weights.safetensors", input_size=config["input_size"][1])
    image = functional.interpolate(PIXELS.permute(0, 3, 1, 2) / 255, config["input_size"][1:], mode="bilinear")
    image = (image - torch.tensor(config["mean"]).view(3, 1, 1)) / torch.tensor(config["std"]).view(3, 1, 1)
    expected = model.forward_head(model.forward_features(image), pre_logits=True)
    torch.testing.assert_close(network.feature_maps(PIXELS), expected, atol=1e-4, rtol=1e-4)


def test_a_patch_is_resized_only_as_far_as_the_network_needs():
    assert network_of("test_resnet").resized_to is None
    assert network_of("test_vit").resized_to is None
    # Its tokens are 16 px wide, and no pixel may be left over.
    assert network_of("test_vit", side=70).resized_to == (80, 80)
    assert network_of("test_maxvit").resized_to == timm.get_pretrained_cfg("test_maxvit").input_size[1:]
    with pytest.raises(UsageError, match="Use `input_size=112`"):
        network_of("test_vit", input_size=100)


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "test_convnext", "test_vit", "test_maxvit"])
@pytest.mark.parametrize("blocks", [0, 1])
def test_a_step_changes_only_the_last_blocks_and_the_head(name, blocks):
    settings = resolve(backbone=f"timm/{name}", weights="none", train_blocks=blocks)
    network = Network(settings, 2, None, (80, 80))
    torch.testing.assert_close(network.eval().from_frozen(network.through_frozen(PIXELS)), network(PIXELS))
    assert network.frozen_stages > 0
    before = {key: value.clone() for key, value in network.state_dict().items()}
    step = Step(network.train(), settings, Hardware(torch.device("cpu"), bfloat16=False))
    step(network.through_frozen(PIXELS), torch.eye(2)[[0, 1, 0, 1]], 0.01, usual_size=True)
    changed = [key for key, value in network.state_dict().items() if not torch.equal(value, before[key])]
    in_base = [key for key in changed if key.startswith("blocks.")]
    assert "head.weight" in changed
    assert any(before[key].ndim > 1 for key in in_base) if blocks else not in_base
    assert not [key for key in in_base if "stem" in key or "embed" in key or key.startswith("blocks.model.bn1")]


def test_norms_biases_and_position_embeddings_do_not_decay():
    settings = resolve(backbone="timm/test_vit", weights="none")
    network = Network(settings, 2)
    groups = Step(network, settings, Hardware(torch.device("cpu"), bfloat16=False)).optimizer.param_groups
    decay = {id(parameter): group["weight_decay"] for group in groups for parameter in group["params"]}
    model = network.blocks.model
    assert len(decay) == len(list(network.parameters()))
    assert decay[id(model.pos_embed)] == decay[id(model.norm.weight)] == 0
    assert decay[id(model.blocks[0].mlp.fc1.weight)] == 0.05


def test_weights_that_do_not_all_fit_are_refused(tmp_path):
    file = tmp_path / "weights.safetensors"
    saved(file, "test_vit")
    with pytest.raises(InputError, match=r"lacks or misshapes .*_norm"):
        network_of("test_vit", file, backbone_args={"qk_norm": True})
    saved(file, "test_vit", qk_norm=True)
    with pytest.raises(InputError, match=r"no place for: .*_norm"):
        network_of("test_vit", file)
    network_of("test_vit", file, backbone_args={"qk_norm": True})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backbone": "timm/test_vitt"}, "Did you mean test_vit"),
        ({"backbone": "timm/resnet18.a9_in1k"}, "Did you mean resnet18.a"),
        ({"backbone": "timm/MahmoodLab/UNI"}, "timm/hf-hub:OWNER/MODEL"),
        ({"backbone": "efficientnet_b0"}, "timm/NAME"),
        ({"backbone": "resnet18", "input_size": 224}, "are for timm/NAME"),
        ({"backbone": "timm/test_vit", "backbone_args": {"colour": 1}}, "cannot build test_vit"),
        ({"backbone": "timm/test_vit", "backbone_args": {"act_layer": "os.getcwd"}}, "names no layer"),
        ({"backbone": "timm/test_vit", "backbone_args": {"act_layer": lambda: 1}}, "could not build it again"),
        ({"backbone": "timm/test_resnet", "backbone_args": {"global_pool": "token+avg"}}, "test_resnet"),
        ({"backbone": "timm/test_vit", "train_blocks": 99}, "has 7 blocks"),
    ],
)
def test_a_mistake_names_its_remedy(settings, message):
    with pytest.raises(UsageError, match=message):
        Network(resolve(weights="none", **settings), 2)


def test_a_download_from_the_hub_is_built_and_fed_as_its_configuration_says(data, tmp_path, monkeypatch):
    """As the pathology foundation models are published: a stock architecture, with arguments and a mean of its own."""
    repository = tmp_path / "repository"
    repository.mkdir()
    model = saved(repository / "model.safetensors", "test_vit", qk_norm=True, num_classes=0)
    training = {"mean": [0.7, 0.6, 0.7], "std": [0.2, 0.2, 0.2], "input_size": [3, 160, 160]}
    arguments = {"qk_norm": True, "dynamic_img_size": True, "global_pool": ""}
    config = {"architecture": "test_vit", "model_args": arguments, "pretrained_cfg": training}
    (repository / "config.json").write_text(json.dumps(config))
    local = resolve(backbone="timm/test_vit", weights=repository / "model.safetensors")
    assert local.timm.mean == (0.7, 0.6, 0.7)
    with pytest.raises(InputError, match="are for timm/test_vit"):
        resolve(backbone="timm/test_vit2", weights=repository / "model.safetensors")

    def cached(name, file, revision):
        return str(repository / file) if name == "lab/model" else None

    with monkeypatch.context() as patched:
        patched.setattr("huggingface_hub.try_to_load_from_cache", cached)
        train(data, tmp_path / "run", backbone="timm/hf-hub:lab/model", train_blocks=0, **BRIEFLY)
    monkeypatch.setattr(timm_names, "hub_file", None)
    run, network = load_run(tmp_path / "run")
    assert run.settings.timm.mean == local.timm.mean
    assert torch.equal(network.blocks.model.blocks[0].attn.q_norm.weight, model.blocks[0].attn.q_norm.weight)


CARD = {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU, "mlp_ratio": 2.66667 * 2, "reg_tokens": 4}
CARD |= {"norm_layer": partial(torch.nn.LayerNorm, eps=0.1), "embed_dim": 48, "num_heads": 3, "img_size": 80}
AS_TYPED = {"mlp_layer": "SwiGLUPacked", "act_layer": "torch.nn.SiLU", "mlp_ratio": "2.66667*2", "pretrained": True}
AS_TYPED |= {"norm_layer": "partial(nn.LayerNorm, eps=1e-1)"}


@pytest.mark.parametrize("spelling", [{}, AS_TYPED, {"mlp_layer": "timm.layers.SwiGLUPacked", "act_layer": "silu"}])
def test_a_cards_arguments_give_the_cards_embedding(spelling, tmp_path):
    model = saved(file := tmp_path / "weights.safetensors", "test_vit", **CARD)
    arguments = CARD | spelling | {"global_pool": "token+avg"}
    network = network_of("test_vit", file, backbone_args=arguments, train_blocks=1)
    tokens = model.forward_features(PIXELS.permute(0, 3, 1, 2) / 127.5 - 1)
    expected = torch.cat([tokens[:, 0], tokens[:, 5:].mean(1)], dim=-1)
    torch.testing.assert_close(network.feature_maps(PIXELS), expected, atol=1e-4, rtol=1e-4)
    assert network.frozen_stages > 4
    torch.testing.assert_close(network.from_frozen(network.through_frozen(PIXELS)), network(PIXELS))


@pytest.mark.parametrize("left_out", [*sorted(CARD.keys() - {"norm_layer", "img_size"}), "patch_size", "pre_norm"])
def test_a_card_with_an_argument_left_out_is_refused(left_out, tmp_path):
    card = CARD | {"patch_size": 8, "pre_norm": True}
    saved(file := tmp_path / "weights.safetensors", "test_vit", **card)
    del card[left_out]
    with pytest.raises((InputError, UsageError), match=r"from the model's card|Check its arguments"):
        network_of("test_vit", file, backbone_args=card)


def test_weights_in_the_hubs_cache_keep_their_configuration(tmp_path):
    torch.save(timm.create_model("test_vit").state_dict(), tmp_path / "blob")
    (snapshot := tmp_path / "snapshot").mkdir()
    (weights := snapshot / "pytorch_model.bin").symlink_to("../blob")
    config = {"architecture": "test_vit", "mean": [0.7] * 3, "std": [0.2] * 3, "input_size": [3, 160, 160]}
    (snapshot / "config.json").write_text(json.dumps(config))
    network = network_of("test_vit", weights_path(weights))
    torch.testing.assert_close(network.shift.ravel(), torch.full((3,), -3.5))


def test_offline_it_says_how_to_bring_the_weights(data, tmp_path, monkeypatch):
    def offline(*_, **__):
        raise OSError

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(UnavailableError, match=r"timm/test_vit.r160_in1k could not be downloaded.*`weights=`"):
        train(data, tmp_path, backbone="timm/test_vit", **BRIEFLY)


@pytest.mark.slow
def test_a_timm_network_is_a_student_with_its_own_arguments(run, tmp_path):
    network = ["--backbone", "timm/test_vit", "--backbone-arg", "qk_norm=True", "--input-size", 64, "--weights", "none"]
    Forked("distill", run, *network, "--epochs", 1, "--limit", 8, "--threads", 1, "--out", tmp_path).end()
    settings = Run.read(tmp_path).settings
    assert (settings.timm.arguments, settings.input_size) == ({"qk_norm": True}, 64)


def test_a_run_trains_further_and_teaches(data, tmp_path):
    first = tmp_path / "first"
    train(data, first, backbone="timm/test_vit", weights="none", input_size=96, **BRIEFLY)
    further = train(data, tmp_path / "further", weights=first / "best.safetensors", train_blocks=0, **BRIEFLY).run
    assert (further.settings.backbone, further.settings.input_size) == ("timm/test_vit", 96)
    before, after = (load_file(tmp_path / name / "best.safetensors") for name in ("first", "further"))
    np.testing.assert_array_equal(before["blocks.model.pos_embed"], after["blocks.model.pos_embed"])
    assert 0 < (before["head.weight"] - after["head.weight"]).abs().max() < 1e-3
    student = distill(first, tmp_path / "student", **BRIEFLY).run
    assert student.settings.teachers == (Run.read(first).weights_sha256,)
