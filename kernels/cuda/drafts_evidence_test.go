//go:build cuda

package cuda

import (
	"fmt"
	"path/filepath"
	"testing"

	"radish/internal/compute/program"
	"radish/internal/nvidia"
	"radish/internal/testutil/testprogram"
	"radish/kernels/cuda/internal/gemm"
	"radish/kernels/cuda/internal/source"
)

// This compares what a step of Qwen3-8B reads with one row, and with a row and three drafts.
func TestEvidenceOfVerificationTraffic(t *testing.T) {
	if !inPrintingChild(t, "GPUSIM_TRAFFIC="+filepath.Join(t.TempDir(), "traffic"), "GPUSIM_RACES=0") {
		return
	}
	const verifiedRows = 4
	d := openDevice(t, Options{})
	whole := testprogram.Builtin("Qwen3-8B")
	layers := whole.Caches[0].Layers
	r := newAttentionRig(t, d, firstLayers("Qwen3-8B", 1), limits{rows: storedKeys, lanes: 1, context: 4096, slots: storedKeys, drafts: verifiedRows}, 0)
	r.verifies = true
	reportResources(t, "accept_drafts", r.Engine.(*engine).accept)
	fmt.Printf("%s\n%-34s %12s %9s %13s %9s\n", d.context.Name, "work", "global bytes", "coalesced", "shared passes", "conflicts")
	once, everyBlock := map[int]int{}, map[int]int{}
	for _, rows := range []int{1, verifiedRows} {
		once[rows], everyBlock[rows] = productReads(t, d, whole, rows)
	}
	for _, context := range []int{576, 4096} {
		attention := map[int]int{}
		for _, rows := range []int{1, verifiedRows} {
			name := fmt.Sprintf("attention, %d rows of %d keys", rows, context)
			attention[rows] = layers * measure(t, name, 0.95, func() { r.decode([][2]int{{context - rows, rows}}) }).ReadBytes
		}
		excess := func(products map[int]int) float64 {
			return float64(products[verifiedRows]+attention[verifiedRows])/float64(products[1]+attention[1]) - 1
		}
		fmt.Printf("  verification reads %.2f%% more than decode, or %.1f%% with every block's input; its attention alone %.1f%%\n",
			100*excess(once), 100*excess(everyBlock), 100*excess(nil))
		// To read the keys twice would add 100% to attention.
		if excess(once) < 0 || excess(once) > 0.05 || excess(nil) > 0.25 {
			t.Errorf("verifying %d rows of %d keys reads %.1f%% more than decode", verifiedRows, context, 100*excess(once))
		}
	}
}

// productReads adds up what a step's products read, from one block of each. All blocks of a product read the same
// few kilobytes of input, which L2 holds. The first sum counts those once, and the second for every block.
func productReads(t *testing.T, d *device, p *program.Program, rows int) (once, everyBlock int) {
	d.context.Enter()
	defer d.context.Leave()
	arena := d.context.NewArena()
	defer arena.Close()
	tile := gemm.Tiles[0]
	k, err := d.library.Product(tile)
	check(t, err)
	blockBytes := map[int]int{}
	add := func(outputs, inputs int) {
		if blockBytes[inputs] == 0 {
			args := source.ProductArgs{
				Y: arena.Alloc(2 * rows * tile.Outputs), X: arena.Alloc(2 * rows * inputs), W: arena.Alloc(2 * tile.Outputs * inputs),
				Rows: int32(rows), Outputs: int32(tile.Outputs), Inputs: int32(inputs),
			}
			check(t, arena.Err())
			blockBytes[inputs] = measure(t, fmt.Sprintf("%s, %d x %d", k.Name, rows, inputs), 0.98, func() {
				nvidia.Launch(d.stream, k, line(1), args)
				check(t, d.stream.Sync())
			}).ReadBytes
		}
		blocks := divideUp(outputs, tile.Outputs) * divideUp(rows, tile.Rows)
		everyBlock += blocks * blockBytes[inputs]
		once += blocks*blockBytes[inputs] - (blocks-1)*2*rows*inputs
	}
	for _, op := range p.Ops {
		if linear, isLinear := op.(*program.Linear); isLinear {
			add(linear.Matrix.Rows(), linear.Matrix.Cols())
		}
	}
	add(p.Head().Head.Rows(), p.Head().Head.Cols())
	return once, everyBlock
}
