#!/usr/bin/env bash
# Sets up what is missing, then regenerates a profile, runs the tests, or starts JupyterLab.
# It keeps to bash 3.2, which is what macOS has.
set -euo pipefail

usage() {
    cat <<'END'
./run_all.sh [PROFILE] [--data DIR] [--jobs N] [--seeds N] [--dry-run]
                             regenerate results/PROFILE: demo (default), layout, photos, plus,
                             paper, or a .toml file; it takes every option of `nmtree reproduce`
./run_all.sh redraw          every table and the scorecard, from the committed predictions alone
./run_all.sh test [--slow]   lint, types and tests
./run_all.sh lab             JupyterLab
./run_all.sh setup           only build the environment
END
}

fail() {
    echo "run_all.sh: $*" >&2
    exit 1
}

script=${BASH_SOURCE[0]}
while [ -L "$script" ]; do
    target=$(readlink "$script")
    case $target in /*) script=$target ;; *) script=$(dirname "$script")/$target ;; esac
done
root=$(CDPATH='' cd -- "$(dirname "$script")" && pwd)

first_of() {
    for name in "$@"; do
        if command -v "$name" >/dev/null; then echo "$name" && return; fi
    done
}

build_conda() {
    echo "Building $prefix with $1. This takes a few minutes, once." >&2
    rm -rf "$prefix"
    if [ "$1" = micromamba ]; then
        micromamba create --yes --quiet --prefix "$prefix" --file "$root/environment.yml"
    else
        CONDA_ALWAYS_YES=true "$1" env create --quiet --prefix "$prefix" --file "$root/environment.yml"
    fi || fail "$1 could not build the environment."
}

build_venv() {
    python=$(first_of python3.12 python3.13 python3)
    [ -n "$python" ] && "$python" -c 'import sys; sys.exit(sys.version_info < (3, 12))' ||
        fail "Install micromamba, mamba or conda, or else Python 3.12 or newer."
    echo "Building $prefix with pip. This takes a few minutes, once." >&2
    "$python" -m venv "$prefix"
    "$prefix/bin/python" -m pip install --quiet --editable "${root}[test]" ||
        fail "pip could not install the dependencies."
    "$prefix/bin/python" -m spacy download en_core_web_md ||
        fail "Cannot download spaCy's model from its makers. Once they can be reached, run" \
            "this again, or: $prefix/bin/python -m spacy download en_core_web_md"
    "$prefix/bin/python" -m spacy download en_core_web_lg ||
        echo "Going on without the word vectors of en_core_web_lg; results will be lower." >&2
}

# Otherwise papermill and JupyterLab prefer any "python3" kernel that the user has registered.
own_kernel_first() {
    for site in "$prefix"/lib/python3*/site-packages; do
        if [ ! -d "$site" ] || [ -s "$site/nmtree_kernel.pth" ]; then continue; fi
        echo 'import os, sys; os.environ["JUPYTER_PATH"] = os.pathsep.join(filter(None,' \
            '[sys.prefix + "/share/jupyter", os.environ.get("JUPYTER_PATH")]))' >"$site/nmtree_kernel.pth"
    done
}

# Each mark is written last, so a set-up that was cut short is done again.
setup() {
    conda=$(first_of micromamba mamba conda)
    if [ -f "$root/.conda/.built" ] || { [ -n "$conda" ] && [ ! -f "$root/.venv/.built" ]; }; then
        prefix=$root/.conda
        wanted=$(cksum <"$root/environment.yml")
        if [ "$(cat "$prefix/.built" 2>/dev/null)" != "$wanted" ]; then
            if [ -n "$conda" ]; then
                build_conda "$conda"
            else
                echo "environment.yml has changed, but no conda is on PATH: $prefix stays." >&2
                wanted=$(cat "$prefix/.built")
            fi
        fi
    else
        prefix=$root/.venv
        wanted=$(cksum <"$root/pyproject.toml")
        [ "$(cat "$prefix/.built" 2>/dev/null)" = "$wanted" ] || build_venv
    fi
    echo "$wanted" >"$prefix/.built"
    if [ "$(cat "$prefix/.linked" 2>/dev/null)" != "$root" ]; then
        "$prefix/bin/python" -m pip install --quiet --root-user-action ignore --no-deps \
            --no-build-isolation --editable "$root" || fail "pip could not install nmtree."
        echo "$root" >"$prefix/.linked"
    fi
    own_kernel_first
    export PATH="$prefix/bin:$PATH"
}

case ${1:-} in -h | --help) usage && exit ;; esac
setup >&2

# Relative paths mean what they mean in the caller's folder.
absolute() { case $1 in /* | "~"*) echo "$1" ;; *) echo "$PWD/$1" ;; esac; }
NMTREE_WORK=$(absolute "${NMTREE_WORK:-$root/work}") && export NMTREE_WORK
if [ -n "${NMTREE_DATA:-}" ]; then NMTREE_DATA=$(absolute "$NMTREE_DATA") && export NMTREE_DATA; fi

# Otherwise glibc asks the system anew for each large gradient, which can take a third of a step.
export MALLOC_MMAP_THRESHOLD_=128000000 MALLOC_TRIM_THRESHOLD_=512000000

case ${1:-} in
redraw)
    NMTREE_RESULTS=$root/results exec nmtree "$@"
    ;;
setup)
    echo "Ready. For nmtree, papermill and python in this shell: export PATH=\"$prefix/bin:\$PATH\""
    ;;
test)
    shift
    cd "$root"
    ruff check .
    ruff format --check .
    mypy
    case " $* " in *" --slow "*) python -m pip install --quiet --root-user-action ignore playwright ;; esac
    exec python -m pytest "$@"
    ;;
lab)
    shift
    cd "$root"
    if [ "$(id -u)" = 0 ]; then set -- --allow-root "$@"; fi
    # The explorer's uploads travel in one message, which is otherwise limited to 10 MB.
    exec jupyter lab --ServerApp.tornado_settings="{'websocket_max_message_size': 105000000}" "$@"
    ;;
*)
    NMTREE_RESULTS=$root/results NMTREE_COMMAND=$0 exec nmtree reproduce "$@"
    ;;
esac
