"""Commands for people who work on oprig: generators, sweeps and benchmarks."""
