"""History: one immutable file per run, in a folder or a bucket."""
