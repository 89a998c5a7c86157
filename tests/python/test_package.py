"""The package as a whole: its imports and stubs."""

import ast
import subprocess
import sys
from importlib.metadata import version
from importlib.resources import files

import pytest

import tilewright as tw
from tilewright import _core

STUB = ast.parse((files("tilewright") / "_core.pyi").read_text())
STUB_FUNCTIONS = {node.name: node for node in STUB.body if isinstance(node, ast.FunctionDef) and node.name[0] != "_"}
STUB_CLASSES = {node.name: node for node in STUB.body if isinstance(node, ast.ClassDef) and node.name[0] != "_"}


def test_torch_is_never_imported(tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    script = "import numpy, tilewright as tw; a = numpy.ones(2, 'f4'); print(tw.matmul(a, a, out_dtype='f2'))"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "2.0\n"


def test_the_library_and_the_package_have_one_version():
    assert tw.__version__ == version("tilewright")


def test_every_binding_is_exported_and_has_a_stub():
    bound = {name for name in vars(_core) if not name.startswith("_")}
    in_python = {name for name in tw.__all__ if getattr(getattr(tw, name), "__module__", "") != _core.__name__}
    assert bound == set(tw.__all__) - in_python == {*STUB_FUNCTIONS, *STUB_CLASSES}
    assert (files("tilewright") / "py.typed").is_file()


def parameters(function):
    for argument in filter(None, [*function.args.args, function.args.vararg, *function.args.kwonlyargs]):
        argument.annotation = None
    return ast.unparse(function.args)


def assert_same_parameters(stub, binding):
    signature = binding.__doc__.splitlines()[0]
    assert parameters(stub) == parameters(ast.parse(f"def {signature}: ...").body[0])


@pytest.mark.parametrize("name", STUB_FUNCTIONS)
def test_stub_has_the_parameters_of_the_binding(name):
    assert_same_parameters(STUB_FUNCTIONS[name], getattr(tw, name))


@pytest.mark.parametrize("name", STUB_CLASSES)
def test_stub_has_the_members_of_the_class(name):
    stubs = {node.name: node for node in STUB_CLASSES[name].body if isinstance(node, ast.FunctionDef)}
    members = vars(getattr(tw, name))
    assert {member for member in members if member[0] != "_"} == {member for member in stubs if member[0] != "_"}
    for member, stub in stubs.items():
        if not isinstance(members[member], property):
            assert_same_parameters(stub, members[member])
