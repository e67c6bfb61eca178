package engine

import (
	"slices"
	"testing"

	"radish/internal/compute/shard"
	"radish/internal/step"
	"radish/internal/testutil/testmodel"
)

// recordingDrafter keeps every draft.
type recordingDrafter struct {
	step.Drafter
	drafts *[]int32
}

func (d recordingDrafter) Draft(proposals []step.Proposal) error {
	err := d.Drafter.Draft(proposals)
	for _, proposal := range proposals {
		*d.drafts = append(*d.drafts, proposal.Tokens...)
	}
	return err
}

// A wrong drafter changes no output, so its drafts are compared with those of one rank. The wide models
// have no MTP head in their files, so they have random weights here.
func TestDraftersThatReadHiddenStatesDraftTheSameOnRanks(t *testing.T) {
	withHead := func(name string) Options {
		options := drafterOptions(&testmodel.Drafter{Dir: testmodel.Wide(t, name).Dir}, "cpu")
		options.LoadFormat = "dummy"
		return options
	}
	for name, options := range map[string]Options{
		"dflash": drafterOptions(testmodel.WithDrafter(t, "dflash"), "cpu"), "latent": withHead("latent"), "deltanet": withHead("deltanet"),
	} {
		t.Run(name, func(t *testing.T) {
			options.CPUFloat32 = true
			var drafts [2][]int32
			for i, size := range []shard.Size{{Ranks: 1}, {Ranks: 2, ExpertRanks: 2}} {
				e := open(t, onRanks(options, size), nil)
				e.Drafter = recordingDrafter{e.Drafter, &drafts[i]}
				newServer(t, e).run(ask(randomPrompt(1, 20), 6, 0))
			}
			different := len(slices.Compact(slices.Sorted(slices.Values(drafts[0]))))
			if !slices.Equal(drafts[0], drafts[1]) || different < 3 {
				t.Errorf("one rank drafts %v, and two %v", drafts[0], drafts[1])
			}
		})
	}
}
