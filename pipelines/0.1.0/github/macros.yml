<% set download = "actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1" %>
<% set upload = "actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1" %>

<% macro set_up(submodules=false, deep=false) %>
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
<% if submodules %>
          submodules: recursive
<% endif %>
<% if deep %>
          fetch-depth: 0 # for `path:` triggers, and to find the run to compare with
          filter: blob:none
<% endif %>
      - uses: ./.github/actions/gpulane
<%- endmacro %>

<% macro defaults(folder) %>
defaults:
  run:
    shell: bash
<%- if folder %>

    working-directory: <%= folder | yaml %>
<%- endif %>
<%- endmacro %>

<% macro secrets(names) %>
<% for name in names %>

          <%= name %>: ${{ secrets.<%= name %> }} # zizmor: ignore[secrets-outside-env]
<%- endfor %>
<%- endmacro %>
