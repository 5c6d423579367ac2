<% from "github/macros.yml" import in_container, set_up %>
# Written by `gpulane init`. Carries out `/gpulane run SUITE` and `/gpulane rerun`, for people with write access.
name: gpulane comment

# This runs from the default branch, and only starts runs that the pull request already has, with their own rights.
# Nothing of the pull request is checked out or run here. Keep it so.
on:
  issue_comment:
    types: [created]

permissions: {}

jobs:
  comment:
    name: comment
    if: github.event.issue.pull_request && startsWith(github.event.comment.body, '/gpulane')
    runs-on: <%= runner | yaml %> # never a machine that keeps what pull requests leave on it
    timeout-minutes: 360<%= in_container(container) %>
    permissions:
      actions: write # to rerun
      checks: write # for the request, and the result
      contents: read
      pull-requests: write # for the comment
    steps:
<%= set_up() %>
      - name: Start what was asked for, and publish its result
        shell: bash
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: exec gpulane pipeline comment --wait 340m
