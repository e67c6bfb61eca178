// Package examples_test builds the examples as their users would: each in a module of its own.
package examples_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"radish/internal/testutil/servetest"
	"radish/internal/testutil/testmodel"
)

func run(t *testing.T, dir, program string, args ...string) {
	t.Helper()
	command := exec.Command(program, args...)
	command.Dir, command.Env = dir, append(os.Environ(), "GOWORK=off")
	if out, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", command, err, out)
	}
}

// buildApart makes a module outside the checkout with radish new-policy, and builds it.
func buildApart(t *testing.T) (binary string) {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "any odd place", "credit")
	run(t, ".", servetest.Binary(t), "new-policy", dir)
	run(t, dir, "go", "test", "-tags", "invariants", "-vet=off", "-ldflags", "-s -w", ".")
	run(t, dir, "go", "build", "-tags", "invariants", "-buildvcs=false", "-ldflags", "-s -w")
	return filepath.Join(dir, "credit")
}

func TestAPolicyInAnotherModuleGetsServeAndReplay(t *testing.T) {
	binary := buildApart(t)

	t.Run("replay", func(t *testing.T) {
		results := filepath.Join(t.TempDir(), "results.jsonl")
		run(t, ".", binary, "replay", "--serial", "--generator", "skewed", "--num-requests", "1000",
			"--policy", "lru,credit", "--capacity-tokens", "262144", "--output-file", results)
		data, err := os.ReadFile(results)
		if err != nil {
			t.Fatal(err)
		}
		hits := map[string]int{}
		for line := range bytes.Lines(data) {
			var result struct {
				Policy    string
				HitTokens int `json:"hit_tokens"`
			}
			if err := json.Unmarshal(line, &result); err != nil {
				t.Fatal(err)
			}
			hits[result.Policy] = result.HitTokens
		}
		if hits["lru"] == 0 || hits["credit"] <= hits["lru"] {
			t.Errorf("hit tokens: %v", hits)
		}
	})

	serve := func(t *testing.T, policy, config string, more ...string) *servetest.Server {
		return servetest.Run(t, exec.Command(binary, append([]string{
			"serve", "--port", "0", "--device", "cpu", "--model-path", testmodel.Tiny(t, "qwen3"), "--max-total-tokens", "256",
			"--radix-eviction-policy", policy, "--radix-eviction-policy-config", config,
		}, more...)...))
	}

	// A prompt is sent five times, then ten one-offs that overflow the pool, then the prompt again.
	const length, dependsOnTiming = 64, -1
	for _, c := range []struct {
		policy, config string
		chunk, cached  int
	}{
		{"credit", `{"seconds_per_hit": 3600}`, length, length - 1},
		{"credit", `{"seconds_per_hit": 0}`, length, 0},
		{"lru", `{}`, 16, 0},
		{"lfu", `{}`, 16, length - 1},
		{"slru", `{}`, length, length - 1},
		{"slru", `{"protected_threshold": 6}`, 16, 0},
		{"s3fifo", `{}`, 16, length - 1},
		{"hazard", `{}`, 16, dependsOnTiming},
	} {
		t.Run(fmt.Sprint("serve ", c.policy, c.config), func(t *testing.T) {
			s := serve(t, c.policy, c.config, "--chunked-prefill-size", fmt.Sprint(c.chunk)).AwaitReady()
			cached := func(seed int) int {
				return s.Generate(servetest.Greedy(servetest.Prompt(seed, length), 1)).Meta.CachedTokens
			}
			for _, seed := range []int{0, 0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10} {
				cached(seed)
			}
			if got := cached(0); got != c.cached && c.cached != dependsOnTiming {
				t.Errorf("%d tokens were cached, want %d", got, c.cached)
			}
			if got := cached(0); got != length-1 || strings.Contains(s.Log(), "crashed") {
				t.Errorf("%d tokens of the latest prompt were cached, after %s", got, s.Log())
			}
		})
	}

	t.Run("a bad config stops start-up", func(t *testing.T) {
		s := serve(t, "credit", `{"seconds": 1}`)
		if code := s.Wait(); code == 0 || !strings.Contains(s.Log(), "may set only seconds_per_hit") {
			t.Errorf("exit status %d after %s", code, s.Log())
		}
	})
}
