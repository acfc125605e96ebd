import errno
import os
import subprocess
import sys

import pytest

from sentinode.errors import InputError, UsageError
from sentinode.system.atomic import replacing, sole_writer, write_file
from sentinode.system.machine import usable_cores, usable_memory


def test_a_failed_write_leaves_the_old_file_and_no_scratch(tmp_path):
    write_file(path := tmp_path / "a", "old")
    with pytest.raises(OSError, match="full"), replacing(path) as scratch:
        scratch.write_text("half")
        raise OSError("disk full")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("a", "old")]


def test_a_killed_writers_scratch_goes_but_a_live_ones_stays(tmp_path):
    (abandoned := tmp_path / ".a.0.partial").touch()
    with replacing(tmp_path / "a") as live:
        live.write_text("first")
        write_file(tmp_path / "a", "second")
    assert (tmp_path / "a").read_text() == "first"
    assert not abandoned.exists()


def test_a_private_file_stays_private_while_and_after_it_is_replaced(tmp_path):
    (tmp_path / "a").touch(0o600)
    with replacing(tmp_path / "a") as scratch:
        scratch.write_text("new")
        assert scratch.stat().st_mode & 0o777 == 0o600
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o600


def test_a_link_loop_is_named(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(UsageError, match="leads back"):
        write_file(tmp_path / "loop/a", "text")
    with pytest.raises(UsageError, match="leads back"), sole_writer(tmp_path / "loop"):
        pass


def test_a_folder_has_one_writer(tmp_path):
    with sole_writer(tmp_path), pytest.raises(InputError, match="Another process"), sole_writer(tmp_path):
        pass


def test_without_flock_a_folder_still_has_one_writer_and_a_kill_frees_it(tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    killed = f"""
import errno, fcntl, os, pathlib
from sentinode.system.atomic import sole_writer
def flock(*_):
    raise OSError(errno.ENOLCK, "No locks available")
fcntl.flock = flock
with sole_writer(pathlib.Path({str(tmp_path)!r})):
    os._exit(0)
"""
    subprocess.run([sys.executable, "-P", "-c", killed], check=True)
    assert (tmp_path / ".lock.held").exists()
    monkeypatch.setattr("fcntl.flock", flock)
    with sole_writer(tmp_path):
        write_file(tmp_path / "a", "text")
        with pytest.raises(InputError, match="Another process"), sole_writer(tmp_path):
            pass
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("a", "text")]


def test_the_file_is_synced_before_its_rename_and_the_folder_after(tmp_path, monkeypatch):
    path, synced = tmp_path / "a", []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append((os.fstat(descriptor).st_ino, path.exists())))
    write_file(path, "text")
    assert synced == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]


@pytest.mark.parametrize(
    "files", [{"cpu.max": "50000 100000\n"}, {"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"}]
)
def test_a_containers_cpu_quota_is_honoured(tmp_path, monkeypatch, files):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    write_file(tmp_path / "cpu.max", "max 100000\n")
    assert usable_cores(tmp_path) == 64
    for name, text in files.items():
        write_file(tmp_path / name, text)
    assert usable_cores(tmp_path) == 1


def test_memory_is_that_of_the_container(tmp_path):
    (tmp_path / "memory.max").write_text("max\n")
    assert usable_memory(tmp_path) == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    (tmp_path / "memory.max").write_text("1000000\n")
    assert usable_memory(tmp_path) == 1_000_000
