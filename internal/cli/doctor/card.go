package doctor

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"radish/internal/compute/program"
	"radish/kernels/cuda"
	"radish/kvpool"
)

// card is what the makers publish of a GPU, and the memory that is usually free on an idle one.
type card struct {
	name                   string
	totalGiB, availableGiB float64
	bytesPerSecond         float64
	kind                   kvpool.MemoryKind
}

var cards = map[string]card{
	"l4":     {"L4", 22, 21.5, 300e9, kvpool.Discrete},
	"gb10":   {"GB10", 119, 113, 273e9, kvpool.Integrated},
	"rtxpro": {"RTX PRO 6000", 95, 94, 1792e9, kvpool.Discrete},
	"h100":   {"H100 SXM", 79.5, 79, 3350e9, kvpool.Discrete},
}

// CardNames lists the cards that a model can be sized for.
func CardNames() []string { return slices.Sorted(maps.Keys(cards)) }

// floorSteps are the decode steps whose floors a plan gives.
var floorSteps = []Case{{1, 1, 576, 0}, {32, 1, 576, 0}}

// ampleHostBytes stands for the memory of the card's host, which is not known. It holds any host tier.
const ampleHostBytes = 1 << 60

func (c card) memory() kvpool.Memory {
	return kvpool.Memory{
		Kind: c.kind, TotalBytes: int64(c.totalGiB * (1 << 30)), AvailableBytes: int64(c.availableGiB * (1 << 30)),
		HostAvailableBytes: ampleHostBytes,
	}
}

// planForCard sizes the models for a card that need not be present.
func (d *doctor) planForCard() error {
	c, isKnown := cards[strings.ToLower(d.Card)]
	switch {
	case !isKnown:
		return fmt.Errorf("--card: %q is not known; use one of %s", d.Card, strings.Join(CardNames(), ", "))
	case d.Bench:
		return errors.New("--card opens no device, so it cannot time steps; leave out either --card, or --bench and --cases")
	}
	memory := c.memory()
	d.heading("Plan for " + c.name + ", from published figures")
	d.line("Memory for models", "%s available of %s", kvpool.FormatBytes(memory.AvailableBytes), kvpool.FormatBytes(memory.TotalBytes))
	d.line("Bandwidth", "%.0f GB/s", c.bytesPerSecond/1e9)
	if d.Engine.HostTier && c.kind == kvpool.Discrete {
		d.line("Note", "The host's memory is not known. It must hold the host tier, and keep an eighth of itself free.")
	}
	if d.hasRanks() {
		d.line("Note", "The floors count what one rank reads, and leave out the time of the reductions.")
	}
	for _, s := range d.subjects {
		if err := d.budget(cuda.Sizer(c.kind == kvpool.Integrated), memory, s); err != nil {
			if d.Model != "" {
				return err
			}
			continue
		}
		for _, size := range floorSteps {
			bytes := s.program.StepWork(program.StepSize(size)).Bytes
			seconds := bytes / c.bytesPerSecond
			d.line("Decode floor", "%.2f ms at batch %d, context %d: it reads %s, so at most %.0f tokens/s",
				1e3*seconds, size.Batch, size.ContextTokens, kvpool.FormatBytes(int64(bytes)), float64(size.Batch)/seconds)
		}
	}
	return nil
}
