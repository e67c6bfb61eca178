.PHONY: bench-speculation
BENCHMARKS += bench-speculation

# Each drafter beside the same server without one. ROWS picks among questions, edits and 32-streams.
bench-speculation:
	CGO_ENABLED=0 go test -run '^$$' -bench '^BenchmarkSpeculation$$/$(ROWS)' -benchtime 1x -timeout 60m ./e2e $(ARGS)
