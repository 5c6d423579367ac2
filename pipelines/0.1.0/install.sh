"${GPULANE_PYTHON:-python3}" -I -m venv --clear "$LANE_TOOLS/venv"
"$LANE_TOOLS/venv/bin/python" -I -m pip install --disable-pip-version-check --progress-bar off "$LANE_SOURCE"
# Only gpulane goes on the PATH, so that tests keep the machine's own Python.
mkdir -p "$LANE_TOOLS/bin"
ln -sf ../venv/bin/gpulane "$LANE_TOOLS/bin/gpulane"
