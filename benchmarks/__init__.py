"""asv benchmarks (`bench_*.py`), and the scripts behind the figures in the docs."""
