# shellcheck shell=bash
# How the tests build the Python package without PyPI.

# Debian's packages serve only Debian's Python, and the first on the PATH may be another.
SYSTEM_PYTHON=/usr/bin/python3
WHEELS=/usr/share/python-wheels
CHECKOUT=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")

# offline_pip PYTHON COMMAND ARGUMENT...
offline_pip() {
    "$1" -m pip --isolated --disable-pip-version-check --no-cache-dir --quiet "$2" --no-index --find-links "$WHEELS" "${@:3}"
}

# make_venv DIRECTORY: it sees Debian's pip, NumPy, dask and Pebble.
make_venv() { "$SYSTEM_PYTHON" -m venv --clear --without-pip --system-site-packages "$1"; }

# The checkout as one archive, without what git ignores, and with the changes that are not committed yet.
pack_checkout() {
    git -C "$CHECKOUT" ls-files -z --cached --others --exclude-standard -- "$@" |
        tar -C "$CHECKOUT" --null --files-from - --ignore-failed-read --create
}
