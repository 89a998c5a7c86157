#!/usr/bin/env bash
# Builds the sdist and from it the wheel, as `pip install SDIST` does, then uses the wheel outside the checkout.
set -euo pipefail

if [[ $# != 1 ]]; then
  echo "usage: $0 FOLDER (in which the sdist and the wheel are left)" >&2
  exit 2
fi
mkdir -p "$1"
dist=$(cd "$1" && pwd)
checkout=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

export PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_QUIET=1

python3 -m venv env
PATH=$scratch/env/bin:$PATH

python -m venv tools
tools/bin/pip install build
tools/bin/python -m build --outdir made "$checkout" > log 2>&1 || { cat log >&2; exit 1; }

# The environment has nothing else yet, so a dependency that is not declared shows here.
pip install made/*.whl
python -c 'import sys, tilewright; assert tilewright.__file__.startswith(sys.prefix), tilewright.__file__'
tilewright bench --only MRI > /dev/null

pip install pytest
pytest --quiet -p no:cacheprovider "$checkout"/tests/python/test_{package,cli_run}.py
mv made/* "$dist"
