<% from "github/macros.yml" import in_container, set_up %>
# Written by `gpulane init`. This is skipped for each commit of a pull request, until `/gpulane run SUITE` reruns it.
# The suites then run on that very commit, with no more rights than the pull request has.
name: gpulane requested

on:
  pull_request:

permissions: {}

concurrency:
  group: gpulane-requests-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  request:
    name: request
    if: github.run_attempt != 1
    runs-on: <%= runner | yaml %>
    timeout-minutes: 15<%= in_container(container) %>
    permissions:
      checks: read # for what the comment asked
      contents: read
    outputs:
      suites: ${{ steps.request.outputs.suites }}
    steps:
<%= set_up() %>
      - name: Read the request
        id: request
        shell: bash
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: gpulane pipeline request >> "$GITHUB_OUTPUT"

  requested:
    name: requested
    needs: request
    if: needs.request.outputs.suites
    uses: ./.github/workflows/gpulane.yml # zizmor: ignore[secrets-inherit] as if the pull request had started it
    permissions: # all that the jobs of gpulane.yml ask for
      actions: read
      checks: read
      contents: read
<% if secrets.github_token %>
      packages: write
<% endif %>
    secrets: inherit
    with:
      suites: ${{ needs.request.outputs.suites }}
