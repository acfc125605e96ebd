import json
from types import SimpleNamespace

import numpy as np
import pytest

from sentinode.formats.bundle import SEEN_PATCHES
from sentinode.formats.seen import PatchHashes, SeenPatches

DIGESTS = np.random.default_rng(0).integers(-(2**63), 2**63 - 1, 327_680)
TRAIN, VALID, TEST = np.split(DIGESTS, [262_144, 294_912])


def stored(seen, folder):
    (folder / SEEN_PATCHES).write_bytes(seen.to_bytes())
    return SeenPatches.read(folder, SimpleNamespace(files={SEEN_PATCHES: ""}, fitted_on=()))


def as_release_0_1_0_kept(digests, folder):
    sketch = tuple(f"{digest:016x}" for digest in sorted(digests.view("<u8").tolist())[:2048])
    (folder / "manifest.json").write_text(json.dumps({"sketches": {"train": sketch, "valid": ()}}))
    return SeenPatches.read(folder, SimpleNamespace(files={}))


def test_every_patch_of_pcam_is_known_and_no_other_in_a_small_file(tmp_path):
    seen = stored(SeenPatches(PatchHashes.of(TRAIN), PatchHashes.of(VALID)), tmp_path)
    assert (tmp_path / SEEN_PATCHES).stat().st_size < 1.6e6
    assert seen.train.share_of(TRAIN) == seen.train.share_of(TRAIN[:100]) == seen.valid.share_of(VALID) == 1
    assert seen.train.share_of(TEST) == seen.valid.share_of(TEST) == 0
    assert seen.train.share_of(np.concatenate([TRAIN[:100], TEST[:900]])) == 0.1


def test_a_bundle_of_release_0_1_0_gives_an_estimate_also_after_it_is_adapted(tmp_path):
    old = as_release_0_1_0_kept(TRAIN[:30_000], tmp_path)
    adapted = stored(old | SeenPatches(train=PatchHashes.of(VALID[:100])), tmp_path)
    for seen in (old, adapted):
        assert not seen.train.is_complete
        assert seen.train.share_of(TRAIN[24_000:54_000]) == pytest.approx(0.2, abs=0.03)
        assert seen.train.share_of(TEST) == seen.valid.share_of(TEST) == 0
    assert adapted.train.share_of(VALID[:100]) == 1


def test_release_0_1_0_kept_all_of_a_small_set(tmp_path):
    hashes = as_release_0_1_0_kept(TRAIN[:500], tmp_path).train
    assert hashes.is_complete and hashes.share_of(TRAIN[:1000]) == 0.5
