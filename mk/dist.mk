PREFIX ?= $(HOME)/.local
DIST ?= dist

.PHONY: dist install uninstall test-dist test-arm64
SLOW_SUITES += test-dist test-arm64

dist:
	tools/dist '$(DIST)' '$(VERSION)' $(GO_BUILD)

install: build
	install -D -m 755 bin/radish '$(DESTDIR)$(PREFIX)/bin/radish'
	@case ":$$PATH:" in *':$(PREFIX)/bin:'*) ;; *) echo 'Add $(PREFIX)/bin to PATH.' ;; esac

uninstall:
	rm -f '$(DESTDIR)$(PREFIX)/bin/radish'

# The archives, and an install from a clone of the last commit.
test-dist:
	$(DEPLOY_TEST) '^TestDist'

# The arm64 build under qemu-user. See docs/testing.md for what is left out.
ARM64_PACKAGES := ./api ./kvpool ./radix ./scheduler ./server ./kernels/cpu/... ./tokenizer/internal/bpe \
	$(addprefix ./internal/,compute/half compute/kernelcheck compute/minifloat model model/checkpoint model/quant transport wire)
ARM64_TEST = CGO_ENABLED=0 GOARCH=arm64 $(GO_TEST) -trimpath -exec "'$(CURDIR)/tools/run_arm64'" -timeout 30m -short
# Whole models run about 40 times more slowly there, so the engine is only compared with transformers.
test-arm64:
	$(ARM64_TEST) -skip 'SmolLM2|RealModel' $(ARM64_PACKAGES)
	$(ARM64_TEST) -run '^Test(TinyCheckpoints|Families|QuantisedCheckpoints|HiddenStates)AgreeWithTransformers$$' ./internal/engine
