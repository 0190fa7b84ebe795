#!/usr/bin/env bash
# Installs urma with its development tools and runs the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

extras=adapt,cpu,openvino,video,geo,tensorboard,dev
[[ $(uname) == Darwin ]] || extras+=,rtx # TensorRT has no macOS build
scripts/install.sh "$extras"
# In the folders' order the quick files come last, so the workers end together.
OMP_NUM_THREADS=1 .venv/bin/python -m pytest --numprocesses logical --maxprocesses 4 \
    --dist loadfile --no-loadscope-reorder "$@"
