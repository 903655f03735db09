# What .ci/windows and .ci/arm share. Each sets `system` first, and defines `python`, which starts that system's Python.
# shellcheck shell=bash

# All that is fetched or compiled stays here, so that a second run is quick.
home=${XDG_CACHE_HOME:-$HOME/.cache}/rrlab-emulated/${system:?}
export RRLAB_CACHE_DIR=$home/compiled
unset CI # there is no compiler, browser or driver for that system, so the tests that need one skip
unset PYTHONDONTWRITEBYTECODE PYTHONPATH

# Usage: install_debian PACKAGE...
install_debian() {
    dpkg --status "$@" &>/dev/null && return
    sudo=$([ "$(id -u)" = 0 ] || echo sudo)
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@"
}

# Usage: install_python CONDA_PLATFORM WHEEL_PLATFORM SITE_PACKAGES
# Nothing here is emulated. uv, unlike pip, also reads the requirements' markers for the other system. Later Pythons ask
# Windows for its version in a way that Wine 8 lacks.
install_python() {
    create=(micromamba create --quiet --yes --channel conda-forge --prefix)
    [ -d "$home/tools" ] || "${create[@]}" "$home/tools" python=3.11 uv
    [ -d "$home/python" ] || "${create[@]}" "$home/python" --platform "$1" python=3.11
    "$home/tools/bin/uv" pip install --quiet --python "$home/tools/bin/python" --python-platform "$2" \
        --target "$home/python/$3" --compile-bytecode --editable . hypothesis pytest pytest-xdist
}

# Usage: run_tests [ARGUMENT...]
# The core tests, or what the arguments tell pytest.
run_tests() {
    python -m pytest "${@:-@.ci/core-tests}"
}
