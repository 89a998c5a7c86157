"""The Python and `tilewright` samples of the manual run as they are written. tests/install/ runs the C++ ones."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def samples_of(page):
    """In order. Other shell commands build and install, which .ci/run does itself."""
    for language, code in re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
        if language == "python":
            yield language, code
        else:
            commands = re.findall(r"^tilewright (?:.*\\\n)*.*", code, re.MULTILINE)
            yield from (("sh", command) for command in commands)


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if any(samples_of(page))]


def test_samples_are_found():
    assert {"cli.md", "formats.md", "python.md", "torch.md"} <= {page.name for page in PAGES}
    assert sum(language == "sh" for language, _ in samples_of(ROOT / "docs/cli.md")) > 10


@pytest.mark.filterwarnings("ignore:`torch.jit.*deprecated")  # from the first import of timm
@pytest.mark.linux
@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_samples_run(page):
    """A page's samples share their variables and their files."""
    variables, left_out = {}, False
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for language, code in samples_of(page):
        if language == "sh":
            subprocess.run(["sh", "-c", code], env=environment, check=True, timeout=300)
        elif any(name in code and find_spec(name) is None for name in ("torch", "timm")):
            left_out = True
        else:
            exec(compile(code, page.name, "exec"), variables)
    if left_out:
        pytest.skip("the samples that use PyTorch were left out")
