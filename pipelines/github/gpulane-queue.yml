<% from "github/macros.yml" import defaults, in_container, set_up %>
# Written by `gpulane init`. Cancels runs whose last jobs have waited `queue_timeout` for a runner, so that their
# report follows. It runs from the default branch, and nothing of a pull request runs here.
name: gpulane queue

on:
  schedule:
    - cron: "41 * * * *"
  workflow_dispatch:

permissions: {}

concurrency:
  group: gpulane-queue
  cancel-in-progress: true

<%= defaults(folder) %>

jobs:
  watch:
    name: watch
    runs-on: <%= runner | yaml %> # never a machine that keeps what pull requests leave on it
    timeout-minutes: 15<%= in_container(container) %>
    permissions:
      actions: write # to cancel runs
      contents: read
    steps:
<%= set_up() %>
      - name: Cancel runs that wait in vain
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: exec gpulane pipeline watch
