package gputest

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"radish/internal/nvidia"
)

// simulatedCards is enough for the largest group in any test.
const simulatedCards = 8

// NeedCards skips a test on a host with fewer real cards, and in the smoke test. Under the simulator it
// gives that many to the processes that the test starts.
func NeedCards(tb testing.TB, count int) {
	tb.Helper()
	SkipIfShort(tb)
	if IsSimulated(tb) {
		tb.Setenv("GPUSIM_DEVICES", strconv.Itoa(count))
		return
	}
	context, err := nvidia.Open(0)
	if err != nil {
		tb.Fatal(err)
	}
	defer context.Close()
	if context.Cards < count {
		tb.Skipf("it needs %d cards, and this host has %d", count, context.Cards)
	}
	nvidia.KeepNCCLOnLoopback()
}

// OnCards is for a test that opens several cards itself. Under the simulator it runs the rest of the test in
// a process that has eight, and the test returns at once if the result is false. One kind of card is enough there.
func OnCards(tb testing.TB) bool {
	tb.Helper()
	if !IsSimulated(tb) {
		NeedCards(tb, 2)
		return true
	}
	NeedSimulatedH100(tb)
	if !IsChild() {
		tb.Log(Rerun(tb, "GPUSIM_DEVICES="+strconv.Itoa(simulatedCards)))
	}
	return IsChild()
}

// OnWatchedCards is OnCards for a test that needs the simulator's log and traffic.
func OnWatchedCards(tb testing.TB) bool {
	tb.Helper()
	NeedSimulatedH100(tb)
	if !IsChild() {
		dir := tb.TempDir()
		tb.Log(Rerun(tb, "GPUSIM_DEVICES="+strconv.Itoa(simulatedCards),
			"GPUSIM_LOG="+filepath.Join(dir, "log"), "GPUSIM_TRAFFIC="+filepath.Join(dir, "traffic")))
	}
	return IsChild()
}

// WantsAllSizes reports whether tests of ranks should run their whole grids: on real cards, and in
// `make test-ranks test-ranks-features test-nodes`.
func WantsAllSizes(tb testing.TB) bool {
	tb.Helper()
	return !IsSimulated(tb) || os.Getenv("RADISH_TEST_ALL_RANKS") != ""
}
