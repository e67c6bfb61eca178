.PHONY: bench-disk

# The disk tier on SmolLM2-360M: the first token after a restart, the cost of writing, and a start with a million blocks.
BENCHMARKS += bench-disk
bench-disk:
	CGO_ENABLED=0 go test -run '^$$' -bench '^BenchmarkDisk' -benchtime 1x ./e2e
