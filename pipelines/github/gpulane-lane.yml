<% from "github/macros.yml" import defaults, download, in_container, secrets as pass_secrets, set_up, upload %>
<% macro keep_results(name) %>
      - name: Hand on the results
        if: always()
        uses: <%= upload %>
        with:
          name: gpulane-results-${{ inputs.plan }}-<%= name %>${{ github.run_attempt }}
          path: |
            ${{ env.LANE_TEMP || runner.temp }}/results/attempts
            ${{ env.LANE_TEMP || runner.temp }}/results/logs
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
<% macro hand_on_build() %>
      # The name has no attempt in it, so that a rerun of a test job finds it.
      - name: Hand on the image's digest and the build
        uses: <%= upload %>
        with:
          name: gpulane-ready-${{ fromJSON(inputs.lane).name }}
          path: |
            ${{ env.LANE_TEMP }}/results/plan.json
            ${{ env.LANE_TEMP }}/results/images
            ${{ env.LANE_TEMP }}/results/builds
          overwrite: true
<%- endmacro %>
<% macro reference(image) %>fromJSON(needs.prepare.outputs.images || '{}')[<%= image %>].reference<% endmacro %>
<% macro in_own_image(image) %>
    container:
      image: ${{ <%= reference(image) %> || '<%= container %>' }} # zizmor: ignore[unpinned-images] it is a digest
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
    timeout-minutes: 1440<%= in_container(container) %>
    permissions:
      contents: read
<% if secrets.github_token %>
      packages: write # to push images
<% endif %>
<% if in_image.tests %>
    outputs:
      images: ${{ steps.images.outputs.images }}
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
<%= prepare("Build", "build", "fromJSON(inputs.lane).build" ~ (" && !fromJSON(inputs.lane).build_image" if in_image.builds else "")) %>
<% if in_image.tests %>
      - name: Name the images that jobs start in
        id: images
        run: |
          images='"":{}'
          for file in "$RUNNER_TEMP"/results/images/*.image.json; do
            [ ! -f "$file" ] || images+=",\"$(basename "$file" .image.json)\":$(tr -d '\n' < "$file")"
          done
          echo "images={$images}" >> "$GITHUB_OUTPUT"
<% endif %>
<%= hand_on_build() %>
<%= keep_results("${{ fromJSON(inputs.lane).name }}@prepare-") %>

<% if in_image.builds %>
  # A build whose targets all have `in_image` runs inside its image too, and so needs no Docker.
  build:
    name: prepare build
    needs: prepare
    if: ${{ !cancelled() && needs.prepare.result == 'success' && fromJSON(inputs.lane).build_image }}
    runs-on: <%= runner | yaml %> # needs no GPU, but the disk and the cores for your builds
    timeout-minutes: 1440
<%= in_own_image("fromJSON(inputs.lane).build_image") %>
    permissions:
      contents: read
<% if secrets.github_token %>
      packages: read # to pull images
<% endif %>
    env:
      LANE_TARGETS: ${{ join(fromJSON(inputs.lane).prepare, ' ') }}
      GPULANE_IMAGE: ${{ <%= reference("fromJSON(inputs.lane).build_image") %> }}
    steps:
<%= set_up(submodules) %>
      - name: Get the plan and the image's digest
        uses: <%= download %>
        with:
          name: gpulane-ready-${{ fromJSON(inputs.lane).name }}
          path: ${{ runner.temp }}/results
<%= prepare("Build", "build") %>
<%= hand_on_build() %>
<%= keep_results("${{ fromJSON(inputs.lane).name }}@build-") %>

<% endif %>
  test:
    name: ${{ matrix.job.name }}
    needs: <%= "[prepare, build]" if in_image.builds else "prepare" %>
    if: >-
      !cancelled() && fromJSON(inputs.lane).jobs[0]
      && (needs.prepare.result == 'success' || !fromJSON(inputs.lane).prepare[0])
<% if in_image.builds %>
      && (needs.build.result == 'success' || !fromJSON(inputs.lane).build_image)
<% endif %>
    strategy:
      fail-fast: false
      matrix:
        job: ${{ fromJSON(inputs.lane).jobs }}
    runs-on: ${{ matrix.job.runner[0] && matrix.job.runner || '<%= runner %>' }}
    timeout-minutes: 1440 # set `job_timeout` in gpulane.toml, which also says what hung<%= "" if in_image.tests else in_container(container) %>
<% if in_image.tests %>
<%= in_own_image("matrix.job.image") %>
<% endif %>
    permissions:
      checks: read # for what a comment asked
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
      - name: See whether a comment asked for this rerun
        id: request
        if: github.run_attempt != 1 && endsWith(github.triggering_actor, '[bot]')
        continue-on-error: true
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: gpulane pipeline request >> "$GITHUB_OUTPUT"
      - name: Get earlier attempts
        if: steps.request.outcome != 'skipped' && !steps.request.outputs.asked
        uses: <%= download %>
        with:
          pattern: gpulane-results-${{ inputs.plan }}-${{ matrix.job.name }}@*
          path: ${{ runner.temp }}/results
          merge-multiple: true
<% if stops_early %>
      - name: Get the reports of jobs that have failed
        continue-on-error: true
        uses: <%= download %>
        with:
          pattern: gpulane-failed-${{ github.run_attempt }}-*
          path: ${{ runner.temp }}/failed
      - name: Stop if the run has failed often enough
        env:
          LANE_JOBS: ${{ join(matrix.job.ids, ' ') }}
        run: |
          read -ra ids <<< "$LANE_JOBS"
          exec gpulane pipeline stop "$RUNNER_TEMP/results" --reports "$RUNNER_TEMP/failed" "${ids[@]/#/--job=}"
<% endif %>
      - name: Test
        env:
          LANE_JOBS: ${{ join(matrix.job.ids, ' ') }}<%= pass_secrets(secrets.for_testing) %>
<% if in_image.tests %>
          GPULANE_IMAGE: ${{ <%= reference("matrix.job.image") %> }}
<% endif %>
        run: |
          read -ra ids <<< "$LANE_JOBS"
          set -- "${ids[@]/#/--job=}"
          [ ! -d "$RUNNER_TEMP/history" ] || set -- "$@" --history "$RUNNER_TEMP/history"
          [ ! -d "$RUNNER_TEMP/results/attempts" ] || exec gpulane run --resume "$RUNNER_TEMP/results" "$@"
          exec gpulane run --plan "$RUNNER_TEMP/results/plan.json" --out "$RUNNER_TEMP/results" "$@"
<%= keep_results("${{ matrix.job.name }}@") %>
<% if stops_early %>
      - name: Tell the jobs that follow
        if: failure()
        continue-on-error: true
        uses: <%= upload %>
        with:
          name: gpulane-failed-${{ github.run_attempt }}-${{ matrix.job.name }}
          path: ${{ runner.temp }}/results/report.json
          if-no-files-found: ignore
<% endif %>
