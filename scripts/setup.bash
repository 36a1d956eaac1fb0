# Shared by the scripts here: finds Python, and keeps a virtualenv with pinned packages.
# shellcheck shell=bash
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

fail() {
    echo "error: $*" >&2
    exit 1
}

# macOS has no timeout.
limit() { # On SIGINT, unlike SIGTERM, pytest reports the failures so far and ends its labs.
    if command -v timeout >/dev/null; then
        timeout --foreground --signal=INT --kill-after=90 "$@"
    else
        "${@:2}"
    fi
}

python=
for candidate in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11}; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
        python=$candidate
        break
    fi
done
[ -n "$python" ] || fail "Python 3.11 or later is needed. Install it, or name it in PYTHON."

# Under sudo, leave no file of root's in someone else's checkout.
if [ -O "$root" ]; then
    venv=$root/.venv
elif [ "$(id -u)" = 0 ]; then
    venv=${LAB_CACHE:-/var/cache/slurm-bridge-lab}/venv-$(cksum <<<"$root" | cut -d' ' -f1)
else
    venv=${XDG_CACHE_HOME:-$HOME/.cache}/slurm-bridge/venv-$(cksum <<<"$root" | cut -d' ' -f1)
fi
export PYTHONPYCACHEPREFIX=$venv/cache/python
unset PYTHONDONTWRITEBYTECODE # it would triple the time that each bridge takes to start
pins=$(cat "$root/pyproject.toml" "$root/requirements.txt" - <<<"$root" | cksum)

# Prints what the lab would install, or fails with why it cannot run here.
lab_plan() {
    (cd "$root" && limit 60 "$python" -B -m lab.preflight "$@")
}

has_packages() {
    [ "$(cat "$venv/installed-$1" 2>/dev/null)" = "$pins" ]
}

needs_venv_package() {
    ! "$python" -B -c 'import ensurepip' 2>/dev/null
}

# prepare EXTRA LAB_PLAN: says all that will be installed, then installs the Python part.
prepare() {
    local plan=$2 venv_package
    venv_package=$("$python" -B -c 'import sys; print("python3.%d-venv" % sys.version_info[1])')
    if ! has_packages "$1"; then
        plan="into $venv: the Python packages pinned in requirements.txt"$'\n'$plan
        needs_venv_package && plan="on this machine, with apt: $venv_package"$'\n'$plan
    fi
    [ -z "$plan" ] || printf 'This will install\n%s\n' "$(sed '/^$/d; s/^/  /' <<<"$plan")" >&2
    has_packages "$1" && return

    if needs_venv_package; then
        [ "$(id -u)" = 0 ] || fail "Python cannot make a virtualenv: sudo apt-get install $venv_package"
        echo "Installing $venv_package" >&2
        limit 300 apt-get -qq update || true # some other source may be out of reach
        DEBIAN_FRONTEND=noninteractive limit 300 apt-get -qq -y install "$venv_package" >/dev/null
    fi
    echo "Installing the Python packages" >&2
    [ -x "$venv/bin/pip" ] || limit 120 "$python" -m venv "$venv"
    if ! limit 900 "$venv/bin/python" -m pip install --no-compile -c "$root/requirements.txt" \
        -e "${root}[$1]" >"$venv/pip.log" 2>&1; then
        tail -n 15 "$venv/pip.log" >&2
        fail "pip failed; its whole output is in $venv/pip.log"
    fi
    echo "$pins" | tee "$venv/installed-lab" >"$venv/installed-$1" # every extra includes lab
}
