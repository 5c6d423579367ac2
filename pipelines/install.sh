python=${GPULANE_PYTHON:-}
for name in python3 python3.11 python3.12 python3.13 python3.14; do
  if [ -z "$python" ] && "$name" -I -c "import tomllib" 2>/dev/null; then python=$name; fi
done
: "${python:?gpulane needs Python 3.11 or newer. Install one beside the Python of the tests, or set GPULANE_PYTHON}"
# Only gpulane goes on the PATH, so that tests keep the machine's own Python.
mkdir -p "$LANE_TOOLS/bin"
rm -rf "$LANE_TOOLS/bin/gpulane" "$LANE_TOOLS/lib"
if "$python" -I -m venv --clear "$LANE_TOOLS/venv" >/dev/null 2>&1; then
  "$LANE_TOOLS/venv/bin/python" -I -m pip install --disable-pip-version-check --progress-bar off "$LANE_SOURCE"
  ln -sf ../venv/bin/gpulane "$LANE_TOOLS/bin/gpulane"
else
  # The images of Kubernetes runners have no venv, and often no pip. Unpacking pip here needs no root.
  set -- -m pip
  if ! "$python" -I -m pip --version >/dev/null 2>&1; then
    mkdir -p "$LANE_TOOLS/apt/partial"
    set -- -qq -o "Dir::State::Lists=$LANE_TOOLS/apt" -o "Dir::Cache=$LANE_TOOLS/apt"
    (cd "$LANE_TOOLS/apt" && apt-get "$@" update && apt-get "$@" download python3-pip-whl && dpkg -x python3-pip-whl*.deb .)
    set -- "$LANE_TOOLS"/apt/usr/share/python-wheels/pip-*.whl
    set -- "$1/pip"
  fi
  "$python" -I "$@" install --disable-pip-version-check --progress-bar off --target "$LANE_TOOLS/lib" "$LANE_SOURCE"
  cp "$LANE_TOOLS/lib/gpulane/__main__.py" "$LANE_TOOLS/lib/"
  "$python" -I -c "import shlex, sys; print('#!/bin/sh'); print('exec', shlex.join([sys.executable, '-IS', sys.argv[1]]), sys.argv[2])" "$LANE_TOOLS/lib" '"$@"' > "$LANE_TOOLS/bin/gpulane"
  chmod +x "$LANE_TOOLS/bin/gpulane"
fi
