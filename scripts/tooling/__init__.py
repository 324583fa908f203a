"""What the scripts, the tests and the benchmarks share: getting servers and building against them.

shell (commands, locks, the cache) is used by source (PostgreSQL's source), then servers, then builds.
"""
