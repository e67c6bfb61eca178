//go:build cuda

package doctor

import (
	"cmp"
	"strings"
	"testing"

	"radish/internal/compute/ranks"
	"radish/internal/engine"
	"radish/internal/testutil/gputest"
	"radish/internal/testutil/testmodel"
)

// The simulator's times are thrown away, but it checks every collective that the benchmark makes.
func TestCUDARanksHaveTheirReductionsTimed(t *testing.T) {
	if !gputest.OnCards(t) {
		return
	}
	defer func(rows []int) { reducedRows = rows }(reducedRows)
	reducedRows = []int{1, 32}
	var out strings.Builder
	options := engine.Options{Device: "cuda", Parallelism: engine.Parallelism{Ranks: 2}}
	d := &doctor{Options: Options{Model: testmodel.Tiny(t, "llama"), Engine: options}, out: &out}
	if err := d.findSubjects(t.Context()); err != nil {
		t.Fatal(err)
	}
	device, s, err := d.open(options, d.subjects[0])
	if err != nil {
		t.Fatal(err)
	}
	if err := cmp.Or(d.benchCollectives(device.(*ranks.Group), s), device.Close()); err != nil {
		t.Fatal(err)
	}
	expectLines(t, out.String(), `among 2 ranks`, `Rows: 1 +[\d.]+ µs each`, `Rows: 32 +[\d.]+ µs each`)
}
