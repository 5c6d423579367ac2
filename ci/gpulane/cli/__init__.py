"""The command line. Each command imports its feature only when called, which keeps start-up quick."""
