//go:build cuda

package engine

import (
	"testing"

	"radish/internal/testutil/gputest"
	"radish/internal/testutil/testmodel"
)

func TestCUDADraftersAgreeWithTransformers(t *testing.T) {
	gputest.SkipIfShort(t)
	for _, name := range []string{"mtp-qwen3.5", "dflash-window"} {
		t.Run(name, func(t *testing.T) { checkDrafter(t, name, "cuda", 1) })
	}
}

func TestCUDAACopyOfTheTargetIsAlwaysRight(t *testing.T) {
	gputest.SkipIfShort(t)
	options := copyOf(testmodel.Tiny(t, "llama"), "cuda")
	options.MaxTotalTokens, options.HostTier = 256, true
	checkCopyIsAlwaysRight(t, options, 10)
}

func TestCUDAADrafterOfHiddenStatesChangesNoBit(t *testing.T) {
	gputest.SkipIfShort(t)
	options := drafterOptions(testmodel.WithDrafter(t, "dflash"), "cuda")
	options.Speculation.MaxDrafts = 2
	checkSameBits(t, options, 7, mostly())
}
