"""Which of NVIDIA's libraries a CUDA build gets. Small libraries of the same names stand in for them."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.linux

NAMES = ["libcudart.so.99", "libcublasLt.so.99", "libcudnn.so.99"]


def build(path, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cc", "-shared", "-o", path, "-x", "c", os.devnull, "-x", "none", *flags], check=True)


def fill(folder):
    for name in NAMES:
        build(folder / name, f"-Wl,-soname,{name}")


@pytest.mark.parametrize(
    "place", ["env/lib/site/nvidia/cu99/lib", "env/lib/site/torch/lib", "env/lib", "more/nvidia/cudnn/lib", "toolkit"]
)
def test_pytorchs_libraries_come_before_the_toolkits(tmp_path, place):
    toolkit, site, extension = tmp_path / "toolkit", tmp_path / "env/lib/site", tmp_path / "extension.so"
    for folder in {toolkit, tmp_path / place}:
        fill(folder)
    build(extension, "-Wl,--no-as-needed", *(toolkit / name for name in NAMES), f"-Wl,-rpath,{toolkit}")
    build(site / "nvidia/cu98/lib/libcudart.so.98")
    (tmp_path / "env/conda-meta").mkdir()
    (site / "torch").mkdir(exist_ok=True)
    (site / "torch/__init__.py").write_text("raise SystemExit('torch was imported')")
    script = f"""
import ctypes, sys
from tilewright import _nvidia
sys.path[:0] = [{str(site)!r}, {str(tmp_path / "more")!r}]
_nvidia.share_with_torch({str(extension)!r})
ctypes.CDLL({str(extension)!r})
print(*(line.split()[-1] for line in open("/proc/self/maps") if {str(tmp_path)!r} in line))
"""
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert set(loaded) == {str(extension), *(str(tmp_path / place / name) for name in NAMES)}


def test_the_interpreters_libraries_come_before_the_toolkits(tmp_path):
    toolkit, own, extension = tmp_path / "toolkit", tmp_path / "env/lib", tmp_path / "extension.so"
    fill(toolkit)
    for folder in (toolkit, own):
        build(folder / "libruntime.so.1", "-Wl,-soname,libruntime.so.1")
    # An old-style search path comes before LD_LIBRARY_PATH, which stands in for the interpreter's own.
    search = f"-Wl,--disable-new-dtags,-rpath,{toolkit}"
    build(extension, "-Wl,--no-as-needed", toolkit / NAMES[0], toolkit / "libruntime.so.1", search)
    script = f"""
import ctypes, sys
from tilewright import _nvidia
sys.base_prefix = {str(own.parent)!r}
_nvidia.share_with_torch({str(extension)!r})
ctypes.CDLL({str(extension)!r})
print(*(line.split()[-1] for line in open("/proc/self/maps") if "libruntime" in line))
"""
    environment = os.environ | {"LD_LIBRARY_PATH": f"{own}:{os.environ.get('LD_LIBRARY_PATH', own)}"}
    loaded = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).split()
    assert set(loaded) == {str(own / "libruntime.so.1")}
