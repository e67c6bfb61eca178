.PHONY: test-granite test-configs bench-perplexity generate-families generate-drafters generate-quantised
SLOW_SUITES += test-granite test-configs

# A real mixture of experts, against transformers and behind a server. It downloads 2.7 GB.
test-granite:
	CGO_ENABLED=0 go test -tags invariants,quality -count=1 -p 1 -timeout 30m -v -run '^TestGranite' ./internal/engine ./e2e

# Which of the 89 published configs in NVIDIA's aiconfigurator-core `doctor` accepts. The wheel is only read.
test-configs:
	set -e; scratch=$$(mktemp -d); trap 'rm -rf $$scratch' EXIT; \
	python3 -m pip download --quiet --no-deps --only-binary :all: --platform manylinux_2_28_x86_64 --python-version 3.11 \
		--dest $$scratch aiconfigurator-core==0.12.0; \
	CGO_ENABLED=0 go test -tags invariants,quality -count=1 -v -run '^TestCatalogue' ./internal/cli/doctor -wheel $$scratch/*.whl

# The table in docs/quantisation.md. It downloads 3.4 GB.
bench-perplexity:
	CGO_ENABLED=0 go run ./tools/perplexity "$$(go env GOROOT)/src/testdata/Isaac.Newton-Opticks.txt" Q8_0 int8 Q4_0 Q4_0+Q8_0 int4 fp8 fp8-kv

# These rewrite the committed fixtures and their expected values. NAMES picks some. They need micromamba.
generate-families:
	$$(tools/sglang_reference)/bin/python tools/family_reference.py $(NAMES)

generate-drafters:
	$$(tools/sglang_reference)/bin/python tools/draft_reference.py

generate-quantised:
	$$(tools/quant_reference/environment)/bin/python tools/quant_reference/record.py $(NAMES)
