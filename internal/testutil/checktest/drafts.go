package checktest

import (
	"testing"

	"radish/internal/compute"
	"radish/internal/compute/kernelcheck"
	"radish/internal/compute/program"
	"radish/internal/model"
	"radish/internal/model/checkpoint"
)

// LoadProgram puts the weights of the checkpoint in dir on a device.
func LoadProgram(tb testing.TB, device compute.Device, dir string) *program.Program {
	tb.Helper()
	config, err := model.LoadConfig(dir)
	must(tb, err)
	weights, err := checkpoint.Open(dir)
	must(tb, err)
	defer weights.Close()
	built, err := model.Build(config, weights)
	must(tb, err)
	must(tb, compute.LoadWeights(device, built.Program))
	return built.Program
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// Drafts runs kernelcheck.Drafts on the checkpoint in dir, and returns how many steps with drafts ran from a graph.
func Drafts(t *testing.T, device compute.Device, dir string, sizes kernelcheck.DraftSizes) int {
	t.Helper()
	graphSteps, err := kernelcheck.Drafts(device, LoadProgram(t, device, dir), sizes)
	must(t, err)
	return graphSteps
}
