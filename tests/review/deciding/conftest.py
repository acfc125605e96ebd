import numpy as np
import pytest

from sentinode.review.workstation import Workstation
from tests.made_results import store_slide
from tests.review.deciding.two_nodes import CASE, NODES, SLIDE


@pytest.fixture
def workstation(tmp_path):
    """Lesions 1 to 3 lie in a row of 2.5 mm in one node, and a suspicious spot too. Lesion 4 is in the other node."""
    scores = np.full((20, 200), 0.01)
    for start, stop in ((2, 32), (36, 58), (62, 80), (150, 160)):
        scores[2:6, start:stop] = 0.99
    scores[12:18, 100:110] = 0.85
    store_slide(tmp_path, SLIDE, scores, nodes=NODES, case=CASE, node="A")
    return Workstation(tmp_path)
