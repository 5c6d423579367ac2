<% from "github/macros.yml" import defaults, download, secrets as pass_secrets, set_up, upload %>
<% macro keep_results(name) %>
      - name: Hand on the results
        if: always()
        uses: <%= upload %>
        with:
          name: gpulane-results-${{ inputs.plan }}-<%= name %>${{ github.run_attempt }}
          path: |
            ${{ runner.temp }}/results/attempts
            ${{ runner.temp }}/results/logs
<%- endmacro %>
<% macro prepare(title, command, condition="") %>
      - name: <%= title %>
<% if condition %>
        if: <%= condition %>
<% endif %>
<% if secrets.for_preparing %>
        env:<%= pass_secrets(secrets.for_preparing) %>
<% endif %>
        run: |
          read -ra targets <<< "$LANE_TARGETS"
          exec gpulane <%= command %> --plan "$RUNNER_TEMP/results/plan.json" --out "$RUNNER_TEMP/results" "${targets[@]/#/--target=}"
<%- endmacro %>
# Written by `gpulane init`. gpulane.yml calls this once for each lane of the plan.
name: gpulane lane

on:
  workflow_call:
    inputs:
      plan:
        description: The plan's id
        type: string
        required: true
      lane:
        description: One lane of `gpulane plan --matrix`, as JSON
        type: string
        required: true
<% if secrets.stored %>
    secrets:
<% for name in secrets.stored %>
      <%= name %>:
        required: false # a fork has none
<% endfor %>
<% endif %>

permissions: {}

<%= defaults(folder) %>

jobs:
  prepare:
    name: prepare
    if: ${{ !cancelled() && fromJSON(inputs.lane).prepare[0] }}
    runs-on: <%= runner | yaml %> # needs no GPU, but the disk and the cores for your images and builds
    timeout-minutes: 1440
    permissions:
      contents: read
<% if secrets.github_token %>
      packages: write # to push images
<% endif %>
    env:
      LANE_TARGETS: ${{ join(fromJSON(inputs.lane).prepare, ' ') }}
    steps:
<%= set_up(submodules) %>
      - name: Get the plan
        uses: <%= download %>
        with:
          name: gpulane-plan
          path: ${{ runner.temp }}/results
<%= prepare("Doctor", "doctor --no-gpus") %>
<%= prepare("Image", "image") %>
<%= prepare("Build", "build", "fromJSON(inputs.lane).build") %>
      # The name has no attempt in it, so that a rerun of a test job finds it.
      - name: Hand on the image's digest and the build
        uses: <%= upload %>
        with:
          name: gpulane-ready-${{ fromJSON(inputs.lane).name }}
          path: |
            ${{ runner.temp }}/results/plan.json
            ${{ runner.temp }}/results/images
            ${{ runner.temp }}/results/builds
          overwrite: true
<%= keep_results("${{ fromJSON(inputs.lane).name }}@prepare-") %>

  test:
    name: ${{ matrix.job.name }}
    needs: prepare
    if: >-
      !cancelled() && fromJSON(inputs.lane).jobs[0]
      && (needs.prepare.result == 'success' || !fromJSON(inputs.lane).prepare[0])
    strategy:
      fail-fast: false
      matrix:
        job: ${{ fromJSON(inputs.lane).jobs }}
    runs-on: ${{ matrix.job.runner[0] && matrix.job.runner || '<%= runner %>' }}
    timeout-minutes: 1440 # set `job_timeout` in gpulane.toml, which also says what hung
    permissions:
      contents: read
<% if secrets.github_token %>
      packages: read # to pull images
<% endif %>
    steps:
<%= set_up(submodules, deep=not submodules) %>
      # So that a failure which history excuses does not fail this job. A pattern may match nothing.
      - name: Get the history of recent runs
        continue-on-error: true
        uses: <%= download %>
        with:
          pattern: gpulane-recent-runs
          path: ${{ runner.temp }}/history
          merge-multiple: true
      - name: Get the plan and the build
        uses: <%= download %>
        with:
          name: ${{ needs.prepare.result == 'success' && format('gpulane-ready-{0}', fromJSON(inputs.lane).name) || 'gpulane-plan' }}
          path: ${{ runner.temp }}/results
      # A rerun by `gpulane publish` does only what has no result yet. A person's does it all again.
      - name: Get earlier attempts
        if: github.run_attempt != 1 && endsWith(github.triggering_actor, '[bot]')
        uses: <%= download %>
        with:
          pattern: gpulane-results-${{ inputs.plan }}-${{ matrix.job.name }}@*
          path: ${{ runner.temp }}/results
          merge-multiple: true
      - name: Test
        env:
          LANE_JOBS: ${{ join(matrix.job.ids, ' ') }}<%= pass_secrets(secrets.for_testing) %>
        run: |
          read -ra ids <<< "$LANE_JOBS"
          set -- "${ids[@]/#/--job=}"
          [ ! -d "$RUNNER_TEMP/history" ] || set -- "$@" --history "$RUNNER_TEMP/history"
          [ ! -d "$RUNNER_TEMP/results/attempts" ] || exec gpulane run --resume "$RUNNER_TEMP/results" "$@"
          exec gpulane run --plan "$RUNNER_TEMP/results/plan.json" --out "$RUNNER_TEMP/results" "$@"
<%= keep_results("${{ matrix.job.name }}@") %>
