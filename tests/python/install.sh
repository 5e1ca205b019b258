#!/usr/bin/env bash
# Builds the package's wheel in DIRECTORY/dist and installs it in DIRECTORY/venv, unless those are up to date.
#
#     bash tests/python/install.sh DIRECTORY
set -euo pipefail
# shellcheck source=tests/python/lib.sh
source "$(dirname "$0")/lib.sh"

mkdir -p "$1"
cd "$1"
pack_checkout :^tests :^ctl :^docs :^scripts >source.tar
! cmp --silent source.tar installed.tar || exit 0

# From a fresh copy, since setuptools would put files of an earlier build in the wheel.
rm -rf installed.tar source dist
mkdir source
tar -C source -xf source.tar
make_venv venv
offline_pip venv/bin/python wheel --wheel-dir dist ./source
offline_pip venv/bin/python install --ignore-installed dist/*.whl
mv source.tar installed.tar
