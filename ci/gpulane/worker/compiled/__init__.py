"""Lists and runs the tests of ctest and GoogleTest, and reports them with the events that pytest's have."""
