#!/bin/sh
# Installs pliant from this folder into .venv. An argument names extras: `./setup.sh dev`, `./setup.sh video,viewer`.
# PYTHON chooses the interpreter, VENV the folder, TORCH the torch requirement, and PACKAGE a wheel to install instead.
set -eu
cd "$(dirname "$0")"
python=${PYTHON:-python3}
venv=${VENV:-.venv}

if [ ! -x "$venv/bin/pip" ]; then
    if ! "$python" -c 'import sys; sys.exit(not (3, 10) <= sys.version_info[:2] <= (3, 13))'; then
        echo "pliant needs Python 3.10 to 3.13, which $python is not. Try: PYTHON=python3.12 $0" >&2
        exit 2
    fi
    "$python" -m venv "$venv"
fi

install() { "$venv/bin/python" -m pip install --disable-pip-version-check "$@" >&2; }

install "pip>=23.1"  # the one that comes with Python 3.10 backtracks without end over the extras

# First and alone, so that it is the release that the tests ran on. A torch that is already there stays.
if [ -n "${TORCH:-}" ] || ! "$venv/bin/python" -m pip show --quiet torch 2>/dev/null; then
    # That release is built for CUDA 13, which takes driver 580. The last for CUDA 12 takes driver 525.
    driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | sed -n '1s/^\([0-9][0-9]*\)\..*/\1/p')
    if [ -z "${TORCH:-}" ] && [ "${driver:-580}" -lt 525 ]; then
        echo "NVIDIA's driver $driver is too old for torch. Update it to 525 or later." >&2
        echo "Or, to use the CPU alone with --device cpu, run: TORCH=torch==2.13.0 $0 $*" >&2
        exit 2
    elif [ -z "${TORCH:-}" ] && [ "${driver:-580}" -lt 580 ]; then
        echo "torch 2.13 needs NVIDIA's driver 580, and this is driver $driver. Installing torch 2.10, which fits." >&2
        TORCH=torch==2.10.0
    fi
    install "${TORCH:-torch==2.13.0}"
fi
if [ -n "${PACKAGE:-}" ]; then
    install "$PACKAGE${1:+[$1]}"
else
    install --editable ".${1:+[$1]}"
fi
