import numpy as np

from sentinode.data.regions import edge_windows


def test_windows_come_from_the_tumours_edge_and_are_labelled_by_their_centre():
    tumour = np.zeros((320, 320), bool)
    tumour[:, 160:] = True
    region = np.repeat(255 * tumour[..., None], 3, axis=2).astype(np.uint8)
    windows, labels = edge_windows(region, tumour, side=96, per_class=20)
    assert np.bincount(labels).tolist() == [20, 20]
    assert (windows.min(axis=(1, 2, 3)) < windows.max(axis=(1, 2, 3))).all()
    np.testing.assert_array_equal(windows[:, 32:64, 32:64].any(axis=(1, 2, 3)), labels)
    assert edge_windows(region, tumour & False, side=96, per_class=20)[1].tolist() == [0] * 20
