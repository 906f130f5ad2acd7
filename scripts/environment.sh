# shellcheck shell=bash
# Sourced by the other scripts.

CHECKOUT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Usage: find_python EXTRAS [MODULE...]
# Sets PYTHON to an interpreter that has noisyprompt and each MODULE: the active one, or else that of .venv, which is
# created with EXTRAS on first use.
find_python() {
  local extras=$1
  set -- noisyprompt open_clip "${@:2}"
  local probe='import importlib.util as u, sys; sys.path[:1] = []; sys.exit(not all(map(u.find_spec, sys.argv[1:])))'
  local install_marker=$CHECKOUT/.venv/installed
  for PYTHON in python python3; do
    if "$PYTHON" -c "$probe" "$@" 2>/dev/null; then return; fi
  done
  PYTHON=$CHECKOUT/.venv/bin/python
  if [ "$install_marker" -nt "$CHECKOUT/requirements.txt" ] && "$PYTHON" -c "$probe" "$@" 2>/dev/null; then return; fi
  echo "Installing noisyprompt into $CHECKOUT/.venv. This happens once, and takes a few minutes." >&2
  rm -f "$install_marker"
  # Prefer the version that every extra has a build for.
  local base_python
  base_python=python$(<"$CHECKOUT/.python-version")
  "$base_python" --version &>/dev/null || base_python=python3
  "$PYTHON" -m pip --version &>/dev/null || "$base_python" -m venv "$CHECKOUT/.venv"
  "$PYTHON" -m pip install --quiet --editable "$CHECKOUT$extras" >&2
  touch "$install_marker"
}

# Usage: run_trainer TRAINER DEFAULT_BACKBONE [DATASET BACKBONE SHOTS RATE [KEY VALUE ...]]
run_trainer() {
  local trainer=$1 backbone=$2
  shift 2
  if [[ ${1:-} == -h || ${1:-} == --help ]]; then
    echo "usage: bash $0 [DATASET BACKBONE SHOTS RATE [KEY VALUE ...]]    (default: demo $backbone 16 0.5)"
    echo 'environment: DATA (./data), OUTPUT (./output), SEEDS ("1 2 3"), NOISE_TYPE (sym)'
    return
  fi
  find_python ""
  exec "$PYTHON" -m noisyprompt train "${1:-demo}" --trainer "$trainer" --backbone "${2:-$backbone}" \
    --shots "${3:-16}" --noise "${4:-0.5}" --noise-type "${NOISE_TYPE:-sym}" --seeds "${SEEDS:-1 2 3}" \
    --output-dir "${OUTPUT:-output}" "${@:5}"
}
