#!/usr/bin/env bash
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
find_python "[test]" pytest pytest_timeout xdist hypothesis ot
cd "$CHECKOUT"
# The models are too small to gain from threads, so each core gets a process. A file's tests share their fixtures.
OMP_NUM_THREADS=1 exec "$PYTHON" -m pytest --numprocesses logical --maxprocesses 4 --dist loadfile "$@"
