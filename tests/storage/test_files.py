"""Bad files are refused by their cause, and saving destroys nothing."""

import errno
import json
import os
import resource
import shutil
import zlib
from dataclasses import replace

import h5py
import numpy as np
import pytest

import bnnppl as bp
from bnnppl.storage import container, read_diagnosis
from tests.problems import linear
from tests.storage.fits import FOLDER

DRAWS = np.random.default_rng(0).normal(size=(2, 5, 3))
POSTERIOR = bp.Posterior.from_samples(linear, {"w": DRAWS})


@pytest.fixture
def path(tmp_path):
    return shutil.copyfile(FOLDER / "swag.nc", tmp_path / "fit.nc")


def edit_header(path, old, new):
    with h5py.File(path, "r+") as file:
        text = file["bnnppl/header"][()].tobytes()
        assert old.encode() in text
        text = text.replace(old.encode(), new.encode())
        del file["bnnppl/header"]
        file["bnnppl/header"] = np.frombuffer(text, np.uint8)
        file["bnnppl/header"].attrs["crc32"] = zlib.crc32(text)


@pytest.mark.parametrize("read", [bp.load, read_diagnosis])
def test_a_truncated_file(path, read):
    whole = path.read_bytes()
    for length in (3, 50, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(bp.DataError, match="truncated"):
            read(path)


@pytest.mark.parametrize("variable", ["bnnppl/header", "bnnppl/float32"])
def test_a_flipped_bit(path, variable):
    with h5py.File(path) as file:
        offset = file[variable].id.get_offset()
    damaged = bytearray(path.read_bytes())
    damaged[offset + 20] ^= 1
    path.write_bytes(damaged)
    with pytest.raises(bp.DataError, match="fails its checksum"):
        bp.load(path)


def test_foreign_files(path):
    for content, cause in [(b"", "is empty"), (b"a,b\n1,2\n", "not a netCDF-4 file")]:
        path.write_bytes(content)
        with pytest.raises(bp.DataError, match=cause):
            bp.load(path)
    POSTERIOR.to_arviz().to_netcdf(path, engine="h5netcdf")
    with pytest.raises(bp.DataError, match="from_samples"):
        bp.load(path)
    for other, cause in [(path.with_name("absent.nc"), "No such file"), (path.parent, "directory")]:
        with pytest.raises(bp.DataError, match=cause):
            bp.load(other)


def test_a_newer_format(path):
    with h5py.File(path, "r+") as file:
        file.attrs["bnnppl_format"] = 2
    with pytest.raises(bp.DataError, match=r"format 2.*Upgrade"):
        bp.load(path)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"nn.MLP"', '"pathlib.Path"', "'pathlib.Path', which this bnnppl does not know"),
        ('"nn.MLP"', '"nn.dense"', "does not know"),
        ('"noise_scale"', '"novelty"', "'nn.MLP.novelty'"),
        ('"shape":[1,4,2]', '"shape":[1,4000000000000,2]', "declares more numbers"),
        ('"hidden":{"tuple":[3]}', f'"hidden":{json.dumps([3] * 50)}', "more layers"),
        ('{"tuple":[2,3]}', '{"tuple":[2,3000000000000]}', "more weights"),
        ('"target_shape":{"tuple":[]}', '"target_shape":{"tuple":[3000000000]}', "the limit is"),
        ('"dtype":"uint32"', '"dtype":"object"', "impossible type"),
    ],
)
def test_a_header_builds_nothing_unknown_or_huge(path, old, new, cause):
    edit_header(path, old, new)
    with pytest.raises(bp.DataError, match=cause):
        bp.load(path)


def test_a_huge_network_is_refused_before_it_is_allocated(path):
    edit_header(path, '"hidden":{"tuple":[3]}', '"hidden":{"tuple":[1000000000]}')
    with pytest.raises(bp.ModelError, match="has shape"):
        bp.load(path)


def test_a_header_past_its_limit(path, monkeypatch):
    monkeypatch.setattr(container, "MAX_HEADER_BYTES", 100)
    with pytest.raises(bp.DataError, match="the limit is 100"):
        bp.load(path)
    with pytest.raises(bp.DataError, match="limit of 100"):
        POSTERIOR.save(path)


def test_arrays_are_read_from_the_file_alone(path):
    other = shutil.copyfile(path, path.with_name("other.nc"))
    with h5py.File(path, "r+") as file:
        del file["bnnppl/float32"]
        file["bnnppl/float32"] = h5py.ExternalLink(other, "bnnppl/float32")
    with pytest.raises(bp.DataError, match="lacks 'bnnppl/float32'"):
        bp.load(path)


def test_only_a_fit_is_replaced_unasked(path):
    POSTERIOR.save(path)
    np.testing.assert_array_equal(bp.load(path, linear).samples["w"], DRAWS)
    for write in (lambda: path.write_text("a,b\n"), lambda: h5py.File(path, "w").close()):
        write()
        before = path.read_bytes()
        with pytest.raises(bp.DataError, match="not a bnnppl fit, so it is left"):
            POSTERIOR.save(path)
        assert path.read_bytes() == before
    POSTERIOR.save(path, overwrite=True)
    assert bp.load(path, linear).shape == (2, 5)
    for other, cause in [(path.parent, "is a folder"), (path.parent / "absent" / "fit.nc", "cannot be written")]:
        with pytest.raises(bp.DataError, match=cause):
            POSTERIOR.save(other, overwrite=True)


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_and_nothing_else(path, monkeypatch, fault):
    def fail(*arguments):
        raise fault

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises((bp.DataError, KeyboardInterrupt)):
        POSTERIOR.save(path)
    with pytest.raises(bp.ModelError, match="holds no function"):
        replace(POSTERIOR, notes=(fail,)).save(path)
    assert path.read_bytes() == (FOLDER / "swag.nc").read_bytes()
    assert os.listdir(path.parent) == [path.name]


def test_a_disk_that_fills_at_any_point_leaves_the_old_file(path):
    large, limits = (
        bp.Posterior.from_samples(linear, {"w": DRAWS.repeat(1000, 1)}),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    for room in (100, 100_000, 240_000):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            with pytest.raises(bp.DataError, match="cannot be written"):
                large.save(path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == (FOLDER / "swag.nc").read_bytes()


def test_links_and_permissions_are_kept(path):
    path.chmod(0o600)
    (link := path.with_name("latest.nc")).symlink_to(path)
    POSTERIOR.save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert bp.load(path, linear).shape == (2, 5)
