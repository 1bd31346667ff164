#!/usr/bin/env bash
# Installs the committed tree outside the checkout, as a wheel and from a git URL, and runs the demo from each.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
git clone --quiet "$root" source
(cd source && "$UV" build --quiet --wheel --out-dir ..)
for version in 3.10 3.11; do
  # PYENV_VERSION lets pyenv's shims find the interpreter, away from the checkout's .python-version.
  PYENV_VERSION=$version "$UV" venv --quiet --python "$version" "env-$version"
  for package in ./hytq-*.whl "git+file://$root"; do
    echo "== Python $version, $package"
    "$UV" pip install --quiet --python "env-$version" --reinstall-package hytq "$package"
    "env-$version/bin/hytq" demo --out "$(mktemp -d -p .)"
  done
done
echo "== Python 3.10, the lowest versions that pyproject.toml allows"
PYENV_VERSION=3.10 "$UV" venv --quiet --python 3.10 env-lowest
"$UV" pip install --quiet --python env-lowest --resolution lowest-direct ./source
hytq=$PWD/env-lowest/bin/hytq
cd "$(mktemp -d -p .)"
"$hytq" demo --out demo
printf 'observation,action,reward,terminated,truncated\n0,0,1,0,0\n1,1,0,1,0\n0,1,0,0,0\n1,0,1,1,0\n' > log.csv
"$hytq" train --algo prorl --data log.csv --out prorl
"$hytq" export prorl --out prorl.onnx
