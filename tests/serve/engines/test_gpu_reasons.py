"""A GPU that is present and not used is explained. Only the driver's description of the card is made up."""

from importlib.util import find_spec

import pytest
import torch

from sentinode.engine_options import EngineOptions
from sentinode.errors import UnavailableError
from sentinode.serve import Predictor, doctor
from sentinode.serve.engines import choice
from sentinode.serve.http.service import Service
from sentinode.serve.runtimes import onnxruntime, tensorrt
from sentinode.system import nvidia
from sentinode.system.nvidia import Card
from sentinode.train.loop import hardware
from sentinode.train.loop.hardware import Hardware, has_kernels_for, why_gpu_unusable
from tests.made import Notes

pytestmark = pytest.mark.skipif(nvidia.gpu_is_present(), reason="a real GPU would be used")
needs_rtx = pytest.mark.skipif(
    not find_spec("tensorrt_rtx") or find_spec("tensorrt"), reason="tensorrt-rtx is not the installed TensorRT"
)

OLD_DRIVER = Card("NVIDIA L4", (8, 9), (12, 4))
V100 = Card("Tesla V100", (7, 0), (13, 0))
H100 = Card("NVIDIA H100", (9, 0), (13, 0))
CAUSES = [
    (OLD_DRIVER, "needs driver 580 or newer"),
    (V100, "needs a card of SM75"),
    pytest.param(H100, "TensorRT-RTX does not support the NVIDIA H100", marks=needs_rtx),
]


@pytest.fixture
def install(monkeypatch):
    def with_card(card):
        for module in (tensorrt, onnxruntime, doctor, hardware):
            monkeypatch.setattr(module, "find_gpu", lambda index: card)
        for module in (choice, doctor, hardware):
            monkeypatch.setattr(module, "gpu_is_present", lambda: True)

    return with_card


@pytest.mark.parametrize(("card", "cause"), CAUSES)
def test_scoring_and_the_doctor_say_why(bundle, install, card, cause):
    install(card)
    notes = Notes()
    with Predictor(bundle, progress=notes) as predictor:
        assert predictor.made_with["device"] == "cpu"
    assert "GPU is not used" in notes and cause in notes
    with pytest.raises(UnavailableError, match=cause):
        Predictor(bundle, device="cuda")
    assert any(cause in line for line in doctor.diagnose().advice)


def test_nothing_is_said_where_there_is_no_gpu_or_the_cpu_was_asked_for(bundle, install):
    notes = Notes()
    Predictor(bundle, progress=notes)
    Hardware.choose(threads=torch.get_num_threads(), progress=notes)
    install(V100)
    Predictor(bundle, device="cpu", progress=notes)
    Hardware.choose("cpu", torch.get_num_threads(), progress=notes)
    assert "Running on" in notes and "GPU" not in notes


@needs_rtx
def test_device_cuda_gives_every_runtimes_reason(bundle, install):
    install(H100)
    with pytest.raises(UnavailableError, match=r"tensorrt cannot run on cuda: .*H100.* onnxruntime cannot run on cuda"):
        Predictor(bundle, device="cuda")


def test_the_service_reports_it(predictor, install):
    install(OLD_DRIVER)
    service = Service(predictor.bundle, Notes(), audit=lambda line: None)
    service.start(EngineOptions(threads=1))
    service.close()
    assert service.engine_facts["device"] == "cpu" and "driver 580" in service.engine_facts["why_gpu_unused"]
    assert service.metrics.registry.get_sample_value("sentinode_gpu_unused") == 1


@pytest.mark.skipif(not (torch.version.cuda or "").startswith("13"), reason="PyTorch is not a build for CUDA 13")
@pytest.mark.parametrize(("card", "cause"), [(OLD_DRIVER, "needs driver 580"), (V100, "has no kernels for the Tesla")])
def test_training_says_why_and_goes_on_on_the_cpu(install, monkeypatch, card, cause):
    install(card)
    if card is V100:
        # Under a new driver, PyTorch offers a card for which it has no kernels.
        answers = {"is_available": True, "device_count": 1, "get_device_capability": (7, 0)}
        for name, answer in (answers | {"get_device_name": card.name}).items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    threads = torch.get_num_threads()
    notes = Notes()
    assert not Hardware.choose(threads=threads, progress=notes).is_gpu
    assert cause in notes
    with pytest.raises(UnavailableError, match=cause):
        Hardware.choose("cuda", threads)
    advice = doctor.diagnose(lambda: why_gpu_unusable(0)).advice
    assert any("training cannot use it" in line and cause in line for line in advice)


def test_kernels_run_on_later_cards_of_their_generation_and_ptx_on_any_later_card():
    built = ["sm_75", "sm_80", "sm_86", "sm_90a", "sm_100", "compute_120"]
    cards = {(6, 0): False, (7, 0): False, (7, 5): True, (8, 9): True, (9, 0): True, (11, 0): False, (13, 0): True}
    assert {card: has_kernels_for(card, built) for card in cards} == cards


def test_a_card_with_no_driver_is_seen_on_the_pci_bus(tmp_path, monkeypatch):
    monkeypatch.setattr(nvidia, "_PCI_DEVICES", tmp_path)
    for name, device_class, present in (("audio", "0x040300", False), ("card", "0x030200", True)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "vendor").write_text("0x10de\n")
        (tmp_path / name / "class").write_text(f"{device_class}\n")
        assert nvidia.gpu_is_present() == present
