//go:build cuda

package cuda

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"radish/internal/compute"
	"radish/internal/compute/kernelcheck"
	"radish/internal/compute/weight"
	"radish/internal/nvidia"
	"radish/internal/testutil/gputest"
	"radish/internal/testutil/testprogram"
	"radish/kernels"
	"radish/kernels/cuda/internal/gemm"
	"radish/kernels/cuda/internal/source"
)

// `make qualify` runs this test under compute-sanitizer, so it launches little, and nothing of
// cuBLASLt's. It fails for a kernel in the sources that it does not reach.
func TestEveryKernelIsLaunched(t *testing.T) {
	gputest.SkipIfShort(t)
	d := openDevice(t, Options{DisableCublasLt: true})
	reference, err := openCPU(kernels.BF16)
	check(t, err)
	defer reference.Close()
	for _, sizes := range []testprogram.Sizes{smallSizes, {Heads: 4, KVHeads: 1, HeadSize: 128}} {
		for _, shape := range kernelcheck.Short(testprogram.Qwen3(sizes)) {
			check(t, kernelcheck.FirstFailure(kernelcheck.Run(compute.Untimed(d), reference, shape)))
		}
	}
	quantised := kernelcheck.Short(testprogram.Qwen3(smallSizes))[0]
	quantised.Format, quantised.Unstacked = fp8Blocks, true
	quantised.Hidden, quantised.Intermediate, quantised.ContextTokens = 144, 80, quantised.Rows
	check(t, kernelcheck.FirstFailure(kernelcheck.Run(compute.Untimed(d), kernelcheck.Float64(kernels.BF16), quantised)))
	for _, shape := range kernelcheck.Families() {
		shape.Brief = true
		shape.Drafts = shape.Recurrence.Delta
		shape.Rows = min(shape.Rows, 40)
		check(t, kernelcheck.FirstFailure(kernelcheck.Run(compute.Untimed(d), kernelcheck.Float64(kernels.BF16), shape)))
	}
	launchTheRest(t, d)

	var launched []string
	for _, k := range d.library.Loaded() {
		if k.Launches > 0 {
			launched = append(launched, k.Name)
		}
	}
	for _, name := range kernelNames(t) {
		if !slices.Contains(launched, name) {
			t.Errorf("nothing launched %s", name)
		}
	}
	t.Log("launched", strings.Join(slices.Compact(launched), ", "))
}

// launchTheRest launches the kernels that only timed plans, measurements and ranks use, on zeros.
func launchTheRest(t *testing.T, d *device) {
	d.context.Enter()
	defer d.context.Leave()
	arena := d.context.NewArena()
	defer arena.Close()
	zeros := func(bytes int) nvidia.Ptr {
		address := arena.Alloc(bytes)
		check(t, arena.Err())
		d.stream.Fill(address, 0, bytes)
		return address
	}
	for _, tile := range gemm.Tiles {
		k, err := d.library.Product(tile)
		check(t, err)
		// One block, with ragged edges, that goes round its ring of stages.
		rows, outputs, inputs := tile.Rows-1, tile.Outputs-octet, (tile.MaxStages+1)*tile.Depth+octet
		nvidia.Launch(d.stream, k, line(1), source.ProductArgs{
			Y: zeros(2 * rows * outputs), X: zeros(2 * rows * inputs), W: zeros(2 * outputs * inputs), Bias: zeros(2 * outputs),
			Rows: int32(rows), Outputs: int32(outputs), Inputs: int32(inputs),
		})
	}
	format := d.library.PackedFormat(nvfp4)
	for _, tile := range gemm.PackedTiles {
		k, err := d.library.PackedProduct(tile, format)
		check(t, err)
		rows, outputs, inputs := tile.Rows-1, tile.Outputs-octet, tile.MaxStages*tile.Depth+weight.ColumnMultiple
		nvidia.Launch(d.stream, k, line(1), source.ProductArgs{
			Y: zeros(2 * rows * outputs), X: zeros(2 * rows * inputs), W: zeros(format.Bytes(outputs, inputs)), Bias: zeros(2 * outputs),
			Rows: int32(rows), Outputs: int32(outputs), Inputs: int32(inputs),
		})
	}
	round, err := d.library.RoundInputs()
	check(t, err)
	nvidia.Launch(d.stream, round, line(1), source.RoundArgs{To: zeros(source.RoundedBytes(1, 16)), From: zeros(2 * 16), RowChunks: 2})
	movers, err := d.library.Movers()
	check(t, err)
	const chunks = 3
	const rowBytes = chunks * source.ChunkBytes
	nvidia.Launch(d.stream, movers.Gate, line(1), source.GateArgs{To: zeros(rowBytes), Gate: zeros(rowBytes), Up: zeros(rowBytes), Chunks: chunks, Stride: 1})
	nvidia.Launch(d.stream, movers.Compare, line(2), source.CompareArgs{Rows: zeros(2 * rowBytes), Differs: zeros(wordBytes), RowChunks: chunks})
	parts, err := d.library.Parts()
	check(t, err)
	nvidia.Launch(d.stream, parts.Add, line(1), source.AddPartsArgs{To: zeros(rowBytes), Parts: zeros(3 * rowBytes), PartChunks: chunks, Ranks: 3})
	nvidia.Launch(d.stream, parts.Join, line(1), source.JoinPartsArgs{To: zeros(rowBytes), Parts: zeros(4 * source.ChunkBytes), PartChunks: 2, RowChunks: chunks})
	nvidia.Launch(d.stream, movers.Scan, line(1), source.ScanArgs{From: zeros(source.ScanBlockBytes), Sink: zeros(wordBytes)})
	check(t, d.stream.Sync())
}

// kernelNames lists the kernels that the sources define, with a product for each tile.
func kernelNames(t *testing.T) (names []string) {
	definition := regexp.MustCompile(`(?m)^KERNEL\(.*?\) (\w+)\(`)
	for _, file := range source.Files() {
		for _, match := range definition.FindAllStringSubmatch(file.Text, -1) {
			names = append(names, match[1])
		}
	}
	if !slices.Contains(names, "product") {
		t.Fatalf("the sources were not read: they define %q", names)
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name == "product" || name == "product_packed" })
	for _, tile := range slices.Concat(gemm.Tiles, gemm.PackedTiles) {
		names = append(names, "product_"+tile.String())
	}
	return names
}
