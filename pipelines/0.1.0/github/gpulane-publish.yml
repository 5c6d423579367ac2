<% from "github/macros.yml" import download, set_up %>
# Written by `gpulane init`. GitHub runs this from the default branch, so it starts to work once it is merged.
name: gpulane publish

# This is how a fork's pull request gets its comment without ever seeing a write token. Nothing of the pull
# request is checked out or run here, and its report is read as untrusted text. Keep it so.
on: # zizmor: ignore[dangerous-triggers]
  workflow_run:
    workflows: [gpulane]
    types: [completed]

permissions: {}

concurrency:
  group: gpulane-publish-${{ github.event.workflow_run.head_repository.full_name }}-${{ github.event.workflow_run.head_branch }}
  cancel-in-progress: false

jobs:
  publish:
    name: publish
    runs-on: <%= runner | yaml %> # never a machine that keeps what pull requests leave on it
    timeout-minutes: <%= 360 if rerun else 30 %>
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
<% if rerun %>
        # It waits for its reruns, since what this token starts may not set off this workflow again.
        run: exec gpulane publish "$RUNNER_TEMP/report" --rerun --wait 340m
<% else %>
        run: exec gpulane publish "$RUNNER_TEMP/report"
<% endif %>
