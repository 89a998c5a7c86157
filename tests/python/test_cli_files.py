"""Tensor files as users save them, and files that are truncated, that lie, or that pass the limits."""

import gzip
import io
import json
import os
import pickle
import re
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save

from command import call, error_of, succeed
from fuzz import fuzz
from support import assert_close, draw, memory_cap
from tilewright import _reference as reference
from tilewright._cli.notation import parse_location
from tilewright._cli.reading import find_tensor

pytestmark = pytest.mark.usefixtures("folder")

VALUES = draw(np.random.default_rng(0), (2, 3, 4, 5, 6))
GIB = 1 << 30


def written(write, *arguments, **options):
    file = io.BytesIO()
    write(file, *arguments, **options)
    return file.getvalue()


def npy(values=VALUES, **options):
    return written(np.lib.format.write_array, values, **options)


def npy_header(text, version=1):
    return b"\x93NUMPY" + bytes([version, 0]) + struct.pack("<H" if version == 1 else "<I", len(text)) + text.encode()


def claiming(shape, descr="<f4"):
    return npy_header(f"{{'descr': {descr!r}, 'fortran_order': False, 'shape': {shape}}}\n")


def zipped(members, method=zipfile.ZIP_DEFLATED, **lies):
    """`lies` are attributes that the archive's directory gives to each member."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
            for attribute, value in lies.items():
                setattr(archive.getinfo(name), attribute, value)
    return file.getvalue()


def safetensors_claiming(shape, end, data=b""):
    header = json.dumps({"x": {"dtype": "F32", "shape": shape, "data_offsets": [0, end]}}).encode()
    return struct.pack("<Q", len(header)) + header + data


class Trap:
    """Leaves a folder behind if it is ever unpickled."""

    def __reduce__(self):
        return os.mkdir, ("unpickled",)


# What follows "x" on the command line, and the file's content.
GOOD = {
    "column-major": (".npy", npy(np.asfortranarray(VALUES))),
    "big-endian": (".npy", npy(VALUES.astype(">f4"))),
    "big-endian column-major float64": (".npy", npy(np.asfortranarray(VALUES.astype(">f8")))),
    "version 2": (".npy", npy(version=(2, 0))),
    "version 3": (".NPY", npy(version=(3, 0))),
    "Python 2, unaligned": (".npy", claiming("(2L, 3L, 4L, 5L, 6L)") + VALUES.tobytes()),
    "unnamed": (".npz", written(np.savez, VALUES)),
    "compressed": (".npz:b", written(np.savez_compressed, a=VALUES[0], b=np.asfortranarray(VALUES.astype(">f4")))),
    "beside objects": (".npz:x", written(np.savez, x=VALUES, notes=np.array([Trap()]))),
    "zipped on a Mac": (".npz", zipped({"x.npy": npy(), "__MACOSX/._x.npy": b"\0", "README": b""})),
    "with metadata": (".safetensors", save({"x": VALUES}, {"format": "pt"})),
    "odd name": (".safetensors:a/b.npz:0", save({"a/b.npz:0": VALUES, "a": VALUES[0].astype("float64")})),
    "raw": (".bin:float32:2x3x4x5x6", VALUES.tobytes()),
    "raw big-endian": (".raw:>f32:2,3,4,5,6", VALUES.astype(">f4").tobytes()),
}

LARGE = claiming((GIB // 4,))
BAD = {
    "empty": (".npy", b"", "but empty"),
    "short header": (".npy", npy()[:40], "header is truncated"),
    "short data": (".npy", npy()[:-1], "takes 2880 bytes, but there are 2879: it is truncated"),
    "saved twice": (".npy", npy() + npy(), "holds more"),
    "lying shape": (".npy", LARGE + bytes(64), "1073741824 bytes, but there are 64"),
    "lying header length": (".npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff{", "header is truncated"),
    "long header": (".npy", npy_header(" " * 20_000, 2), "longer than 10000 bytes"),
    "nested header": (".npy", npy_header("(" * 4000), "header is"),
    "future version": (".npy", b"\x93NUMPY\x09" + npy()[7:], "unknown version 9"),
    "negative extent": (".npy", claiming((-1, -4)) + bytes(16), "from 0 up"),
    "overflow": (".npy", claiming((2**32, 2**32)), r"at most 2\^48 elements"),
    "empty overflow": (".npy", claiming((0, 2**70)), r"at most 2\^48 elements"),
    "rank": (".npy", npy(np.ones([1] * 13, "f4")), "at most 12 axes"),
    "text": (".npy", npy(np.array(["a"])), "unsupported dtype <U1"),
    "records": (".npy", npy(np.zeros(2, "i1,i1")), "unsupported dtype"),
    "huge element": (".npy", claiming((1,), "|V2000000000"), "unsupported dtype"),
    "objects": (".npy", npy(np.array([Trap()])), "pickled Python objects"),
    "pickle as npy": (".npy", pickle.dumps(Trap()), "but a pickle"),
    "pickle as npz": (".npz", pickle.dumps(Trap()), "but a pickle"),
    "pickle as safetensors": (".safetensors", pickle.dumps(Trap()), "but a pickle"),
    "pickle": (".pt", pickle.dumps(Trap()), "pickles"),
    "checkpoint": (".npz", zipped({"model/data.pkl": pickle.dumps(Trap())}), "holds a pickle"),
    "objects in npz": (".npz", written(np.savez, x=np.array([Trap()])), "pickled Python objects"),
    "gzip": (".npy", gzip.compress(npy()), "gzip"),
    "npz as npy": (".npy", written(np.savez, VALUES), "but a zip archive"),
    "not pulled": (".safetensors", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    "short npz": (".npz", written(np.savez, VALUES)[:-30], "truncated or damaged"),
    "flipped bit": (".npz", zipped({"x.npy": npy()}, CRC=1), "damaged .*CRC"),
    "lying member": (".npz", zipped({"x.npy": LARGE}), "but there are 0"),
    "lying directory": (".npz", zipped({"x.npy": LARGE + bytes(50_000)}, file_size=len(LARGE) + GIB), "truncated"),
    "lying stored member": (
        ".npz",
        zipped({"x.npy": LARGE + bytes(50_000)}, zipfile.ZIP_STORED, file_size=len(LARGE) + GIB, compress_size=GIB),
        "truncated",
    ),
    "bzip2": (".npz", zipped({"x.npy": npy()}, zipfile.ZIP_BZIP2), "other than deflate"),
    "encrypted": (".npz", zipped({"x.npy": npy()}, flag_bits=1), "encrypted"),
    "one name twice": (".npz", zipped({"a.npy": npy(), "b.npy": npy()}, filename="x.npy"), "two tensors named 'x'"),
    "no tensor": (".npz", written(np.savez), "no tensor"),
    "no name": (".npz", written(np.savez, a=VALUES, b=VALUES), "2 tensors; write FILE:NAME with one of a, b"),
    "wrong name": (".safetensors:y", save({"x": VALUES}), "no such tensor; .* one of x"),
    "short safetensors": (".safetensors", save({"x": VALUES})[:-1], "truncated or damaged"),
    "lying safetensors header": (".safetensors", struct.pack("<Q", 2**60) + b"{}", "header claims"),
    "lying offsets": (".safetensors", safetensors_claiming([GIB // 4], GIB), "truncated or damaged"),
    "lying safetensors shape": (".safetensors", safetensors_claiming([GIB], 4, bytes(4)), "truncated or damaged"),
    "short raw": (f".bin:float32:{GIB}", bytes(8), "but there are 8"),
    "long raw": (".bin:float16:2", bytes(8), "holds more"),
    "raw without a dtype": (".bin:2", bytes(8), "expected a dtype and a shape"),
}


def put(ending, content, stem="x"):
    Path(stem + ending.partition(":")[0]).write_bytes(content)
    return stem + ending


@pytest.mark.parametrize(("ending", "content"), GOOD.values(), ids=GOOD)
def test_gives_the_bits_of_a_clean_file(rng, ending, content):
    weight = draw(rng, (4, 3, 3, 3, 3))
    np.savez("clean.npz", x=VALUES, weight=weight)
    succeed("run conv3d clean.npz:x clean.npz:weight -o clean.npy")
    succeed(f"run conv3d '{put(ending, content, 'my scan: é')}' clean.npz:weight -o y.npy")
    assert Path("y.npy").read_bytes() == Path("clean.npy").read_bytes()
    assert_close(np.load("y.npy"), reference.conv3d(VALUES, weight), "float32")
    assert not Path("unpickled").exists()


def errors_under_a_memory_cap(locations):
    """One process converts them all, with 64 MB to spare."""
    script = f"import sys\nfrom tilewright._cli import execute\n{memory_cap(64)}"
    script += "for each in sys.argv[1:]: assert execute(['convert', each, 'y.npy']) == 1"
    done = subprocess.run([sys.executable, "-c", script, *locations], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert not Path("y.npy").exists()
    return done.stderr.splitlines()


@pytest.mark.linux
def test_bad_files_are_refused_by_name_under_a_memory_cap():
    locations = [put(ending, content, name) for name, (ending, content, _) in BAD.items()]
    for line, (name, (_, _, cause)) in zip(errors_under_a_memory_cap(locations), BAD.items(), strict=True):
        assert re.match(rf"error: {name}\.\w+.*: .*{cause}", line)
    assert not Path("unpickled").exists()


@pytest.mark.linux
def test_honest_files_past_the_limits_are_refused_under_a_memory_cap():
    causes = {}
    for name, start, size, cause in [
        ("file.npy", claiming((2**38,)), 2**40, "a file may have at most 1.0 TiB"),
        ("machine.npy", claiming((2**38 - 2**20,)), 2**40 - 2**22, "and this machine has"),
        ("process.npy", LARGE, GIB, "not enough memory"),
        ("process.safetensors", safetensors_claiming([GIB // 4], GIB), GIB, "not enough memory"),
        ("header.safetensors", struct.pack("<Q", 2**26) + b"{", 2**26, "a header may have at most 16.0 MiB"),
    ]:
        Path(name).write_bytes(start)
        os.truncate(name, len(start) + size)  # a hole, which takes no disk
        causes[name] = cause
    for line, (name, cause) in zip(errors_under_a_memory_cap(causes), causes.items(), strict=True):
        assert re.match(f"error: {name}.*{cause}", line)


@pytest.mark.parametrize("make", ["mkdir", pytest.param("mkfifo", marks=pytest.mark.linux)])
@pytest.mark.parametrize("line", ["convert odd.npy y.npy", "convert x.npy odd.npy --force"])
def test_only_regular_files_are_used(make, line):
    np.save("x.npy", VALUES)
    getattr(os, make)("odd.npy")
    assert error_of(call(line)) == "odd.npy: it is not a regular file"


SMALL = np.arange(6, dtype="float32").reshape(2, 3)
SEEDS = [
    (".npy", npy(SMALL)),
    (".npz", written(np.savez, x=SMALL)),
    (".npz", written(np.savez_compressed, x=SMALL)),
    (".safetensors", save({"x": SMALL})),
]


@pytest.mark.parametrize(("ending", "content"), SEEDS, ids=["npy", "npz", "compressed", "safetensors"])
def test_a_file_cut_anywhere_is_refused(ending, content):
    for size in range(len(content)):
        with pytest.raises(ValueError, match=f"^x{ending}"):
            find_tensor(parse_location(put(ending, content[:size]))).load()


@fuzz
@given(st.sampled_from(SEEDS), st.data())
def test_a_file_with_damaged_bytes_is_read_or_refused_by_name(seed, data):
    ending, content = seed[0], bytearray(seed[1])
    places = st.integers(0, len(content) - 1)
    for place, byte in data.draw(st.lists(st.tuples(places, st.integers(0, 255)), min_size=1, max_size=3)):
        content[place] = byte
    try:
        values = find_tensor(parse_location(put(ending, content))).load()
    except ValueError as error:
        message = str(error)
    else:
        # Only a zip has checksums.
        assert np.array_equal(values, SMALL) if ending == ".npz" else values.nbytes < len(content)
        return
    assert message.startswith(f"x{ending}")
