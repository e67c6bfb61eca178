# For `make run`: what this host's GPU lacks, if it has one and ARGS does not ask for the CPU. A failure
# does not stop the server, which says what it then does without.
INSTALL_LIBRARIES = bin/radish install-libraries $(if $(findstring --nnodes,$(ARGS)),--nccl)
.PHONY: cuda-libraries
cuda-libraries: build
ifeq ($(findstring --device cpu,$(subst =, ,$(ARGS))),)
	@$(INSTALL_LIBRARIES) || { ! python3 -m pip --version >/dev/null 2>&1 && \
		( $(call needs,false,python3-pip) ) && $(INSTALL_LIBRARIES); } || true
endif

# The tests in files tagged cuda. They run the same on a card and under tools/gpusim.
CUDA_TEST_FILES = $(shell grep -rlE --include='*_test.go' '^//go:build (.* )?cuda( |$$)' .)
CUDA_TEST_NAMES = $(shell sed -n 's/^func \(Test[A-Za-z0-9_]*\).*/\1/p' $(CUDA_TEST_FILES) | paste -sd'|' -)
CUDA_PACKAGES = $(sort $(dir $(CUDA_TEST_FILES)))
# Go's test cache cannot tell one card from another.
CUDA_TEST = go test -tags invariants,cuda -count=1 -timeout 30m -run '^($(CUDA_TEST_NAMES))$$' $(CUDA_TEST_FLAGS)

# $(call simulate,CARD,FLAGS)
simulate = @echo '== $(1) $(2)'; CGO_ENABLED=0 GPUSIM_CARD=$(1) tools/gpusim/run $(CUDA_TEST) $(2) $(CUDA_PACKAGES)

.PHONY: test-cuda test-cuda-ci test-cuda-card bench-gpu
SLOW_SUITES += test-cuda
BENCHMARKS += bench-gpu

test-cuda:
	$(call simulate,l4)
	$(call simulate,rtxpro)
	$(call simulate,gb10)
	$(call simulate,h100)

test-cuda-ci:
	$(call simulate,h100)
	$(call simulate,l4,-short)
	$(call simulate,rtxpro,-short)
	$(call simulate,gb10,-short)

# On simulated ranks: every kind of model at 2, 4 and 8; then unusual layouts, drafts and the host tier.
ON_ALL_RANKS = CGO_ENABLED=0 GPUSIM_CARD=h100 RADISH_TEST_ALL_RANKS=1 tools/gpusim/run $(CUDA_TEST)
.PHONY: test-ranks test-ranks-features test-nodes test-nccl
SLOW_SUITES += test-ranks test-ranks-features test-nodes test-nccl
test-ranks:
	$(ON_ALL_RANKS) -run '^TestCUDARanksAgreeWithTransformers$$' ./internal/engine

test-ranks-features:
	$(ON_ALL_RANKS) -run '^TestCUDARanks(AgreeWithOneCard|Draft)' ./internal/engine ./e2e

# Two simulated nodes, with the faults and features that test-cuda leaves out.
test-nodes:
	$(ON_ALL_RANKS) -run '^TestCUDA(TwoNodes|TwoGB10s|AnIdleHead)' ./e2e

# The binding against NVIDIA's wheel: its library, and its header for x86-64 and for arm64.
test-nccl:
	@$(call needs,[ "$$(uname -m)" != x86_64 ] || command -v aarch64-linux-gnu-gcc >/dev/null,gcc-aarch64-linux-gnu libc6-dev-arm64-cross)
	tools/test_nccl

# On this machine's own GPU, one package at a time so that they do not compete for its memory.
test-cuda-card:
	CGO_ENABLED=0 $(CUDA_TEST) -p 1 $(CUDA_PACKAGES)

# One archive that tests and times a card without Go or a network. GOARCH=arm64 builds it for GB10.
.PHONY: qualify test-qualify
qualify:
	@tools/qualify/build '$(DIST)' '$(VERSION)' '^($(CUDA_TEST_NAMES))$$' '$(CUDA_PACKAGES)' $(GO_BUILD)

# The archive's script under the simulator, and install-libraries with NVIDIA's real wheels.
SLOW_SUITES += test-qualify
test-qualify:
	$(DEPLOY_TEST) '^Test(Qualify|InstallLibraries)'

# Radish's steps and then, if python3 has PyTorch, the same steps in that.
bench-gpu: build
	@set -e; \
	if ! nvidia-smi -L >/dev/null 2>&1; then echo 'bench-gpu: nvidia-smi finds no GPU, so nothing is measured'; exit 0; fi; \
	bin/radish doctor --device cuda --bench; \
	if ! python3 -c 'import torch' 2>/dev/null; then echo 'bench-gpu: python3 has no PyTorch, so there is no baseline'; exit 0; fi; \
	for model in qwen3-0.6b qwen3-8b; do python3 tools/gpu_baseline.py $$model; done
