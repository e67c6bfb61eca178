//go:build cuda

package e2e

import (
	"testing"

	"radish/internal/testutil/testmodel"
)

func TestCUDAAPromptComesBackFromTheDiskWithTheSameBits(t *testing.T) {
	if testing.Short() {
		t.Skip("it is not part of the smoke test")
	}
	checkRestart(t, diskWorkload(testmodel.Tiny(t, "llama"), 260), t.TempDir(), onCUDA, 256)
}
