"""The differential test: generated suites run under pytest and under gpulane, and the two must agree."""
