<% from "github/macros.yml" import defaults, download, in_container, set_up, upload %>
<% macro fetch_history() %>
      - name: Get the history of recent runs
        continue-on-error: true
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: exec gpulane history fetch --history "github:$GITHUB_REPOSITORY" --out "$RUNNER_TEMP/history"
<%- endmacro %>
<% macro call_lane() %>
    uses: ./.github/workflows/gpulane-lane.yml
    permissions:
      checks: read # for what a comment asked
      contents: read
<% if secrets.github_token %>
      packages: write # to push images
<% endif %>
<% if secrets.stored %>
    secrets:
<% for name in secrets.stored %>
      <%= name %>: ${{ secrets.<%= name %> }}
<% endfor %>
<% endif %>
    with:
      plan: ${{ fromJSON(needs.plan.outputs.matrix).plan }}
      lane: ${{ toJSON(matrix.lane) }}
<%- endmacro %>
# Written by `gpulane init`. The jobs come from gpulane.toml. Make `report` the required check.
name: gpulane

on:
  pull_request:
<% if triggers.labels or triggers.drafts %>
    types: [opened, reopened, synchronize<%= ", labeled" if triggers.labels else "" %><%= ", unlabeled" if triggers.removed_labels else "" %><%= ", ready_for_review" if triggers.drafts else "" %>]<%= " # any new label starts the run again" if triggers.labels else "" %>
<% endif %>
  merge_group:
  push:
    branches: <%= triggers.branches | yaml %>
<% if triggers.tags %>
    tags: <%= triggers.tags | yaml %>
<% endif %>
<% if triggers.schedules %>
  schedule:
<% for cron in triggers.schedules %>
    - cron: <%= cron | yaml %>
<% endfor %>
<% endif %>
  workflow_call: # from gpulane-requested.yml
    inputs:
      suites:
        type: string
        required: true
  workflow_dispatch:
    inputs:
      suites:
        description: Only these suites, whatever their triggers. Empty runs those of a push
        type: string
      targets:
        description: Only these targets
        type: string

permissions: {}

# A newer commit cancels the pull request's run. Runs of branches all finish.
concurrency:
  group: gpulane-${{ inputs.suites && 'requested-' || '' }}${{ github.event.pull_request.number || github.run_id }}
  cancel-in-progress: true

<%= defaults(folder) %>

jobs:
  plan:
    name: plan
    runs-on: <%= runner | yaml %>
    timeout-minutes: 30<%= in_container(container) %>
    permissions:
      actions: read # for the history
      contents: read
    outputs:
      matrix: ${{ steps.plan.outputs.matrix || '{"images":[],"lanes":[]}' }}
    steps:
<%= set_up(submodules_hold_tests, deep=true) %>
<%= fetch_history() %>
      - name: Plan
        id: plan
        env:
          LANE_SUITES: ${{ inputs.suites }}
          LANE_TARGETS: ${{ inputs.targets }}
        run: |
          gpulane plan --history "$RUNNER_TEMP/history" --out "$RUNNER_TEMP/plan" --matrix "$RUNNER_TEMP/matrix.json" --suite "$LANE_SUITES" --target "$LANE_TARGETS"
          echo "matrix=$(cat "$RUNNER_TEMP/matrix.json")" >> "$GITHUB_OUTPUT"
      - name: Hand on the plan, or why there is none
        if: always()
        uses: <%= upload %>
        with:
          name: gpulane-plan
          path: ${{ runner.temp }}/plan
          overwrite: true
      - name: Hand on the history, since test jobs get no token to fetch it
        continue-on-error: true
        uses: <%= upload %>
        with:
          name: gpulane-recent-runs
          path: ${{ runner.temp }}/history
          overwrite: true
          if-no-files-found: ignore

  # Images that several lanes share are built once, here. Usually there are none.
  images:
    name: ${{ matrix.lane.name }}
    needs: plan
    if: needs.plan.result == 'success' && fromJSON(needs.plan.outputs.matrix).images[0]
    strategy:
      fail-fast: false
      matrix:
        lane: ${{ fromJSON(needs.plan.outputs.matrix).images }}
<%= call_lane() %>

  # A lane is one image or build, and the tests that wait for it. Lanes do not wait for each other.
  lanes:
    name: ${{ matrix.lane.name }}
    needs: [plan, images]
    if: ${{ !cancelled() && needs.plan.result == 'success' && fromJSON(needs.plan.outputs.matrix).lanes[0] }}
    strategy:
      fail-fast: false
      matrix:
        lane: ${{ fromJSON(needs.plan.outputs.matrix).lanes }}
<%= call_lane() %>

  # GitHub counts a skipped check as passed, so this job must never be skipped.
  report:
    # A run of chosen suites must not stand in for the required check.
    name: ${{ (github.event_name == 'workflow_dispatch' || inputs.suites) && 'manual report' || 'report' }}
    needs: [plan, images, lanes]
    if: always()
    runs-on: <%= runner | yaml %>
    timeout-minutes: 30<%= in_container(container) %>
    permissions:
      actions: read # for the history
      contents: read
    steps:
<%= set_up(deep=true) %>
<%= fetch_history() %>
      - name: Get the plan
        uses: <%= download %>
        with:
          name: gpulane-plan
          path: ${{ runner.temp }}/report
      - name: Get the results of all attempts
        if: needs.plan.result == 'success'
        uses: <%= download %>
        with:
          pattern: gpulane-results-${{ fromJSON(needs.plan.outputs.matrix).plan }}-*
          path: ${{ runner.temp }}/results
      - name: Look for jobs that no runner took
        if: needs.plan.result == 'success' && (contains(needs.*.result, 'cancelled') || contains(needs.*.result, 'failure'))
        continue-on-error: true
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: exec gpulane pipeline unserved "$RUNNER_TEMP/report"
      - name: Report
        if: always()
        env:
          LANE_PLANNED: ${{ needs.plan.result }}
        run: |
          # With no plan, the config may be what is broken. Do not read it again.
          [ "$LANE_PLANNED" = success ] || cd "$RUNNER_TEMP"
          mkdir -p "$RUNNER_TEMP/report" "$RUNNER_TEMP/results"
          exec gpulane report "$RUNNER_TEMP/report" "$RUNNER_TEMP/results" --history "$RUNNER_TEMP/history" --out "$RUNNER_TEMP/report"
      - name: Hand on the report
        if: always()
        uses: <%= upload %>
        with:
          name: gpulane-report-${{ github.run_attempt }}
          path: ${{ runner.temp }}/report
      - name: Record this run
        if: ${{ !cancelled() && needs.plan.result == 'success' }}
        continue-on-error: true
        run: exec gpulane history add "$RUNNER_TEMP/report" "$RUNNER_TEMP/results" --history "$RUNNER_TEMP/record"
      - name: Hand on the record
        if: ${{ !cancelled() }}
        continue-on-error: true
        uses: <%= upload %>
        with:
          name: gpulane-history
          path: ${{ runner.temp }}/record
          overwrite: true
          if-no-files-found: ignore # a fork records nothing
      # Results of an earlier attempt must not cover for a job that was skipped, cancelled or lost.
      - name: Check that every job succeeded
        if: always()
        env:
          LANE_FOUND: plan ${{ needs.plan.result }}, images ${{ needs.images.result }}, lanes ${{ needs.lanes.result }}
          LANE_WANTED: >-
            plan success,
            images ${{ fromJSON(needs.plan.outputs.matrix).images[0] && 'success' || 'skipped' }},
            lanes ${{ fromJSON(needs.plan.outputs.matrix).lanes[0] && 'success' || 'skipped' }}
        run: |
          echo "$LANE_FOUND"
          [ "$LANE_FOUND" = "$LANE_WANTED" ]
