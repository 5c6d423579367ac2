"""What earlier runs say about a failure. Pure: records come in as `PastRun`."""
