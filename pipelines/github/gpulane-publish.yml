<% from "github/macros.yml" import download, in_container, set_up %>
# Written by `gpulane init`. GitHub runs this from the default branch, so it starts to work once it is merged.
name: gpulane publish

# This is how a fork's pull request gets its comment without ever seeing a write token. Nothing of the pull
# request is checked out or run here, and its report is read as untrusted text. Keep it so.
on: # zizmor: ignore[dangerous-triggers]
  workflow_run:
    workflows: [gpulane]
    types: [completed]

permissions: {}

# A group keeps only one waiting run, so a wider group would leave some commits with no check.
concurrency:
  group: gpulane-publish-${{ github.event.workflow_run.id }}
  cancel-in-progress: false

jobs:
  publish:
    name: publish
    runs-on: <%= runner | yaml %> # never a machine that keeps what pull requests leave on it
    timeout-minutes: <%= 360 if rerun else 30 %><%= in_container(container) %>
    permissions:
<% if rerun %>
      actions: write # to read the run, and to rerun jobs
<% else %>
      actions: read # to read the run. `gpulane publish --rerun` needs write
<% endif %>
      checks: write # for the check run
      contents: read
      pull-requests: write # for the comment
    steps:
<%= set_up() %>
      - name: Get the report
        continue-on-error: true # without one, the comment is made from the logs
        uses: <%= download %>
        with:
          name: gpulane-report-${{ github.event.workflow_run.run_attempt }}
          path: ${{ runner.temp }}/report
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}
      - name: Publish
        shell: bash
        env:
          GITHUB_TOKEN: ${{ github.token }}
          # These run other suites, so their checks must not replace that of the commit's push.
          LANE_NAME: ${{ fromJSON('{"schedule":"gpulane-scheduled","workflow_dispatch":"gpulane-manual"}')[github.event.workflow_run.event] || 'gpulane' }}
<% if rerun %>
        # It waits for its reruns, since what this token starts may not set off this workflow again.
        run: exec gpulane publish "$RUNNER_TEMP/report" --name "$LANE_NAME" --rerun --wait 340m
<% else %>
        run: exec gpulane publish "$RUNNER_TEMP/report" --name "$LANE_NAME"
<% endif %>
