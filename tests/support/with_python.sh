#!/usr/bin/env bash
# with_python.sh FOLDER "PACKAGE..." [arguments of python]
# Runs the first Python that has those packages: that of the virtual environment which scripts/test
# makes in FOLDER, or else the PATH's.
set -euo pipefail

# The packages come uncompiled, and compiling PyTorch takes much longer than importing it.
unset PYTHONDONTWRITEBYTECODE

for python in "$1/bin/python" python3; do
    if "$python" -c 'import importlib.util as u, sys
sys.exit(not all(map(u.find_spec, sys.argv[1].split())))' "$2" 2>/dev/null; then
        exec "$python" "${@:3}"
    fi
done
echo "skipped: this needs the Python packages ${2// /, }, which scripts/test installs"
exit 77
