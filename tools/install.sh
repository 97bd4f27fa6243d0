#!/bin/sh
# Bring an environment up to date for the Makefile. PYTHON names the Python to build it with.
#
#     tools/install.sh [FOLDER REQUIREMENTS]        by default, .venv and requirements.txt
set -eu
cd "$(dirname "$0")/.."
venv=${1:-.venv} requirements=${2:-requirements.txt}

fail() { echo "error: $*" >&2; exit 1; }

# Prints which installation a Python is, if it runs and has a supported version.
identify() {
    "$1" -c 'import os, sys
assert (3, 11) <= sys.version_info[:2] <= (3, 13)
print(os.path.realpath(sys.base_prefix), sys.version_info[:2])' 2>/dev/null
}

choose_python() {
    for name in ${PYTHON:+"$PYTHON"} python3 python3.13 python3.12 python3.11 python; do
        if identify "$name" >/dev/null; then echo "$name"; return; fi
        [ -z "${PYTHON:-}" ] || fail "$PYTHON is not Python 3.11, 3.12 or 3.13. Name one of those in PYTHON."
    done
    fail "robustqa needs Python 3.11, 3.12 or 3.13. Install one, and if make does not find it, add PYTHON=/its/path."
}

# pip's own script stops working when the folder has moved, or the first attempt got no further.
venv_is_usable() {
    have=$(identify "$venv/bin/python") || return 1
    [ -z "${PYTHON:-}" ] || [ "$have" = "$(identify "$PYTHON")" ] || return 1
    [ ! -s "$venv/.installed" ] || [ "$(head -n 1 "$venv/.installed")" = "$(cd "$venv" && pwd -P)" ] || return 1
    "$venv/bin/pip" --version >/dev/null 2>&1
}

pip() { "$venv/bin/python" -m pip --disable-pip-version-check "$@"; }
has() { "$venv/bin/python" -I -c "import importlib.util as u; assert all(map(u.find_spec, '$*'.split()))" 2>/dev/null; }

[ "$(uname -sm)" != "Darwin x86_64" ] ||
    fail "torch has no build for Intel Macs, or for Rosetta. docs/install.md has other routes."

if ! venv_is_usable; then
    python=$(choose_python)
    echo "Building $venv with $python."
    "$python" -m venv --clear "$venv" || fail "$python cannot make a venv. On Debian and Ubuntu, install python3-venv."
fi

stamp=$( (cd "$venv" && pwd -P); pwd -P; cat "$requirements" pyproject.toml | cksum)
if [ "$(cat "$venv/.installed" 2>/dev/null)" = "$stamp" ] && has torch transformers robustqa; then exit 0; fi

echo "Installing the packages in $requirements into $venv: up to 0.5 GB to download, besides torch."
if ! has torch && [ "$(uname -s)" = Linux ]; then
    if nvidia-smi -L >/dev/null 2>&1 || [ "${TORCH:-}" = cuda ]; then
        echo "torch comes with NVIDIA's CUDA libraries: about 3 GB."
    elif pip config list | grep -E 'index-url|find-links|no-index' >/dev/null; then
        echo "torch comes from where your pip settings say. PyPI's build is about 3 GB, and a CPU build 0.2 GB."
    else
        echo "There is no NVIDIA card, so torch's CPU build will do: about 0.2 GB. TORCH=cuda takes the other."
        pip install --quiet --no-deps --retries 1 --index-url https://download.pytorch.org/whl/cpu \
            "$(grep '^torch==' "$requirements")" || echo "That failed, so torch comes from PyPI: about 3 GB."
    fi
fi
pip install --quiet -r "$requirements" -e '.[dev]' ||
    fail "The install failed, and pip says why above. Run make again to go on."
echo "$stamp" >"$venv/.installed"
