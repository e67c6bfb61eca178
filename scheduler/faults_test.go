//go:build faults

package scheduler

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// TestTheTestsCatchPlantedFaults builds this package's tests with one line of the product broken,
// through a compiler overlay, and requires the metamorphic test alone to notice.
func TestTheTestsCatchPlantedFaults(t *testing.T) {
	for _, fault := range []struct{ name, file, right, wrong string }{
		{"a missed unlock", "radix/request.go", "t.unlockPath(r.node)", "t.unlockPath(r.node.parent)"},
		{"a double free", "radix/request.go", "t.pool.Return(private)", "t.pool.Return(private); t.pool.Return(private)"},
		{"a leak", "radix/request.go", "t.pool.Return(private)", "_ = private"},
		{"a wrong slot after a split", "radix/tree.go", "pages: head(n.pages, pages),",
			"pages: func() []int32 { p := slices.Clone(n.pages[:pages]); slices.Reverse(p); return p }(),"},
		{"a restore read too early", "radix/host.go", "return r.restore <= t.restores-len(t.restoring)", "return r != nil"},
		{"a stale cursor", "radix/cursor.go", "n.gone || n.parent != nil && n.start >= matched", "n.gone"},
		{"a retraction during a step", "scheduler/retract.go", "if starved && !s.settled() {", "if starved && s.tree.Restoring() {"},
		{"a lane's old slots", "scheduler/admit.go", "r.slotsSent = 0", "r.slotsSent = r.planned"},
		{"noise that follows the chunks", "scheduler/plan.go", "r.sampling(end - drafts)", "r.sampling(end - rows)"},
		{"a draft with the wrong noise", "scheduler/plan.go", "r.sampling(position).Key", "r.sampling(position - 1).Key"},
		{"a rejected draft that is kept", "scheduler/draft.go", "r.planned -= len(seq.DraftKeys) - kept", "r.planned -= (len(seq.DraftKeys) - kept) / 2"},
		{"a draft model with the wrong noise", "scheduler/draft.go", "r.sampling(len(r.ids) + i).Key", "r.sampling(len(r.ids)).Key"},
		{"drafts that escape their penalties", "scheduler/lookahead.go", "ahead.inherited = s.tallies", "ahead.inherited = nil"},
		{"a grammar that keeps rejected drafts", "scheduler/lookahead.go", "defer c.matcher.Restore(c.matcher.Save())", "_ = c.matcher"},
		{"a window that is freed too early", "radix/forgetting.go", "t.firstTailPage(t.wholePages(position))-r.firstPage", "t.firstTailPage(position+1)-r.firstPage"},
		{"a state from beyond the stop token", "radix/saves.go", "			state = r.earlier\n", "			state = heldState{r.latest.block, r.earlier.position}\n"},
		{"a shared state that is overwritten", "radix/forgetting.go", "r.earlier.block.isShared()", "r.earlier.block.locks > 1"},
		{"a state read in the step that writes it", "scheduler/admit.go", "return r.cursor.Unwritten()", "return false"},
		{"a failed restore that stays cached", "scheduler/host.go", "s.tree.RestoresFailed(failed)", "s.tree.RestoresFailed(nil)"},
	} {
		t.Run(fault.name, func(t *testing.T) {
			t.Parallel()
			original, err := filepath.Abs(filepath.Join("..", fault.file))
			if err != nil {
				t.Fatal(err)
			}
			source, err := os.ReadFile(original)
			if err != nil || strings.Count(string(source), fault.right) != 1 {
				t.Fatalf("%s does not hold %q once: %v", fault.file, fault.right, err)
			}
			dir := t.TempDir()
			broken, overlay, binary := filepath.Join(dir, "broken.go"), filepath.Join(dir, "overlay.json"), filepath.Join(dir, "test")
			replace, err := json.Marshal(map[string]any{"Replace": map[string]string{original: broken}})
			if err != nil {
				t.Fatal(err)
			}
			for path, text := range map[string]string{broken: strings.Replace(string(source), fault.right, fault.wrong, 1), overlay: string(replace)} {
				if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			if out, err := exec.Command("go", "test", "-c", "-tags", "invariants", "-overlay", overlay, "-o", binary).CombinedOutput(); err != nil {
				t.Fatalf("the fault does not compile: %v\n%s", err, out)
			}
			out, _ := exec.Command(binary, "-test.run", "TestAnswersDoNotDependOnScheduling",
				"-rapid.seed=1", "-rapid.checks=500", "-rapid.shrinktime=0", "-rapid.nofailfile").CombinedOutput()
			if !strings.Contains(string(out), "[rapid] ") || !strings.Contains(string(out), "--- FAIL") {
				t.Errorf("the fault went unnoticed:\n%s", out)
			}
		})
	}
}
