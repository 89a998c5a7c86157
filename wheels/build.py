"""Builds the wheels of every platform on one x86-64 Linux machine. `make wheels` runs it."""

import argparse
import itertools
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import ziglang

CHECKOUT = Path(__file__).resolve().parents[1]
#: The last has the stable ABI, and serves every later Python too.
PYTHONS = "3.10", "3.11", "3.12"
NUMPY = "numpy==2.1.3"


@dataclass(frozen=True)
class Platform:
    tag: str
    zig: str
    conda: str
    numpy_tag: str


PLATFORMS = {
    "linux-x86_64": Platform("manylinux_2_28_x86_64", "x86_64-linux-gnu.2.28", "linux-64", "manylinux2014_x86_64"),
    "linux-aarch64": Platform(
        "manylinux_2_28_aarch64", "aarch64-linux-gnu.2.28", "linux-aarch64", "manylinux2014_aarch64"
    ),
    "windows": Platform("win_amd64", "x86_64-windows-gnu", "win-64", "win_amd64"),
    "macos": Platform("macosx_14_0_arm64", "aarch64-macos.13.3", "osx-arm64", "macosx_11_0_arm64"),
}


def run(*command: str | Path, **environment: str) -> None:
    subprocess.run(command, check=True, env=os.environ | environment)


def fetch(conda: str, package: str, subdirectory: str, folder: Path, *options: str) -> None:
    if not any(folder.glob("conda-meta/*.json")):
        source = "--override-channels", "--channel", "conda-forge", *options, package
        run(conda, "create", "--yes", "--quiet", "--prefix", folder, *source, CONDA_SUBDIR=subdirectory)


def fetch_numpy(platform: Platform, folder: Path) -> None:
    if not (folder / "numpy").is_dir():
        target = "--target", str(folder), "--platform", platform.numpy_tag, "--python-version", PYTHONS[-1]
        run(sys.executable, "-m", "pip", "install", "--quiet", "--only-binary=:all:", "--no-compile", *target, NUMPY)


def build(name: str, version: str, options: argparse.Namespace) -> None:
    """A platform's wheels share one build folder, so the library is compiled once."""
    platform, folder = PLATFORMS[name], options.build.resolve() / name
    # Of the target's Python, only the headers and the import libraries are used.
    fetch(options.conda, f"python={version}", platform.conda, folder / f"python{version}", "--no-deps")
    fetch_numpy(platform, folder / "numpy")
    python, is_stable = f"cp{version.replace('.', '')}", version == PYTHONS[-1]
    definitions = {
        "CMAKE_TOOLCHAIN_FILE": CHECKOUT / "wheels/toolchain.cmake",
        "ZIG": Path(ziglang.__file__).with_name("zig"),
        "ZIG_TARGET": platform.zig,
        "TARGET_PYTHON": folder / f"python{version}",
        "TARGET_PYTHON_VERSION": version,
        "TARGET_NUMPY": folder / "numpy",
        "TILEWRIGHT_ONNXRUNTIME_HEADERS": options.onnxruntime.resolve(),
        "TILEWRIGHT_OPENMP": "OFF",
        "CMAKE_CXX_COMPILER_LAUNCHER": "",  # Zig has a cache of its own.
    }
    if name == "macos":
        fetch(options.conda, "lld", "linux-64", folder / "lld")
        definitions["LLD"] = folder / "lld/bin/ld64.lld"
    settings = {
        **{f"cmake.define.{key}": value for key, value in definitions.items()},
        "build-dir": folder / "build",
        "install.strip": "false",
        "wheel.tags": f"{python}-{'abi3' if is_stable else python}-{platform.tag}",
    }
    given = (f"--config-setting={key}={value}" for key, value in settings.items())
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", options.output, *given, CHECKOUT)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--platform", action="append", choices=PLATFORMS, help="all by default; may be repeated")
    parser.add_argument("--python", action="append", choices=PYTHONS, help="all by default; may be repeated")
    parser.add_argument("--conda", required=True, help="micromamba, mamba or conda")
    parser.add_argument("--onnxruntime", required=True, type=Path, help="the folder of ONNX Runtime's C headers")
    parser.add_argument("--build", required=True, type=Path)
    parser.add_argument("--output", required=True, type=Path)
    options = parser.parse_args()
    for name, version in itertools.product(options.platform or PLATFORMS, options.python or PYTHONS):
        build(name, version, options)


if __name__ == "__main__":
    main()
