.PHONY: test-faults bench-scheduler

# Breaks the tree and the scheduler on purpose, and requires the tests to notice.
SLOW_SUITES += test-faults
test-faults:
	CGO_ENABLED=0 go test -tags faults -count=1 -run PlantedFaults ./scheduler

BENCHMARKS += bench-scheduler
bench-scheduler:
	CGO_ENABLED=0 go test -p 1 -run '^$$' -bench 'Step|Match|EvictOneLeaf' ./scheduler ./radix ./internal/ngram
