import numpy as np
import pytest

from sentinode.data import PatchSet, open_data
from sentinode.logits import log_odds
from sentinode.progress import SILENT
from sentinode.train.loop.hardware import Hardware
from sentinode.train.networks.checkpoints import read_checkpoints
from sentinode.train.networks.network import scoring_network
from sentinode.train.tissue.lessons import Portions
from sentinode.train.tissue.rounds import Plan, learn_from_tissue
from sentinode.train.tissue.windows import Field, Windows


@pytest.mark.slow
def test_a_real_mimic_falls_further_than_tumour_does(real_data):
    patches = open_data(real_data / "folders").splits["train"].sample(1200)
    [start] = read_checkpoints("pcam-small")
    hardware = Hardware.choose("cpu", threads=1)

    def odds(checkpoint, pixels):
        return log_odds(hardware.logits([scoring_network(checkpoint)], PatchSet.from_array(pixels))[0], 1)

    def windows(pixels):
        return Windows([Field("a", patch, np.zeros((1, 2), int), np.ones(1)) for patch in pixels], 96, 96)

    normal, tumour = (patches[patches.truth == label].pixels() for label in (0, 1))
    mimics = normal[np.argsort(-odds(start, normal))[:12]]
    plan = Plan(2, Portions(256, 256, 256, 128), rate_factor=0.5)
    new = learn_from_tissue(start, windows(mimics), windows(tumour[:200]), patches, plan, hardware, SILENT)
    falls = [(odds(start, pixels) - odds(new, pixels)).mean() for pixels in (mimics, tumour[200:400])]
    assert falls[0] > max(falls[1], 0) + 0.2
