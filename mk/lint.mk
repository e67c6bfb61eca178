GOLANGCI_VERSION := v2.15.0
GOLANGCI := $(CACHE)/tools/golangci-lint-$(GOLANGCI_VERSION)/golangci-lint
PYTHON_LINT := $(CACHE)/tools/python-lint/bin

.PHONY: lint lint-go lint-python
lint: lint-go lint-python

# The tags of the slow suites. The files that these leave out are in the packages of the second pass.
LINT_TAGS := invariants,apiclients,browser,clients,cuda,deploy,faults,nccl,quality,reference

lint-go: $(GOLANGCI)
	@$(call needs,pkg-config --exists libzmq,libzmq3-dev pkg-config gcc libc6-dev)
	CGO_ENABLED=0 go vet -tags $(LINT_TAGS) ./...
	CGO_ENABLED=0 GOARCH=arm64 go vet ./kernels/... ./internal/nvidia/...
	CGO_ENABLED=0 $(GOLANGCI) run --build-tags $(LINT_TAGS) ./...
	CGO_ENABLED=1 $(GOLANGCI) run --build-tags libzmq ./internal/transport ./internal/invariants
	cd kernels/cpu/internal/simd/gen && CGO_ENABLED=0 go vet . && CGO_ENABLED=0 $(GOLANGCI) run .

lint-python: $(PYTHON_LINT)/mypy
	$(PYTHON_LINT)/ruff check .
	$(PYTHON_LINT)/mypy

$(GOLANGCI):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_VERSION)

$(PYTHON_LINT)/mypy:
	python3 -m venv $(dir $(@D))
	$(@D)/pip install --quiet ruff==0.17.8 mypy==2.5.0
