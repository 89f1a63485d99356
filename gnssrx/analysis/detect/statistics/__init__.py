"""The test statistics, one function per test, each evaluated on a whole block of epochs."""
