#!/usr/bin/env bash
# with_python.sh FOLDER SCRIPT: runs it with the packages of requirements.txt, from the virtual
# environment that scripts/test makes in FOLDER, or else from the PATH's Python.
set -euo pipefail

for python in "$1/bin/python" python3; do
    if "$python" -c 'import importlib.util as u, sys
sys.exit(not all(map(u.find_spec, ["numpy", "safetensors"])))' 2>/dev/null; then
        exec "$python" "$2"
    fi
done
echo "skipped: this needs the Python packages numpy and safetensors, which scripts/test installs"
exit 77
