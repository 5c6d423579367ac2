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
        echo "::endgroup::"
