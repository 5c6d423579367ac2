name: Install gpulane
description: Installs the gpulane that this project is pinned to. Needs Python 3.11 or newer.

runs:
  using: composite
  steps:
    - shell: bash
      env:
        LANE_SOURCE: <%= source.requirement | yaml %>
        LANE_TOOLS: ${{ runner.temp }}/gpulane
      run: | # zizmor: ignore[github-env] the folder is fixed
        echo "::group::Install gpulane"
<% filter indent(8, first=true) %>
<% include "install.sh" %>
<% endfilter %>
        echo "$LANE_TOOLS/bin" >> "$GITHUB_PATH"
        # In a container, the runner translates only the first line of a path that it is given.
        echo "LANE_TEMP=$RUNNER_TEMP" >> "$GITHUB_ENV"
        # A container's user may not be the checkout's owner.
        [ -O "$GITHUB_WORKSPACE" ] || git config --global --add safe.directory "$GITHUB_WORKSPACE" || true
        # Docker-in-Docker sees only the runner's work folder.
        [ -z "${KUBERNETES_SERVICE_HOST:-}" ] || echo "GPULANE_CACHE_DIR=${GPULANE_CACHE_DIR:-$LANE_TOOLS/cache}" >> "$GITHUB_ENV"
        echo "::endgroup::"
