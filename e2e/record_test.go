package e2e

import (
	"encoding/json"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"radish/internal/testutil/servetest"
	"radish/internal/testutil/testmodel"
)

// replayed is a line of radish replay's output, or the same figures from a server.
type replayed struct {
	Requests      int `json:"requests"`
	InputTokens   int `json:"input_tokens"`
	HitTokens     int `json:"hit_tokens"`
	HostHitTokens int `json:"host_hit_tokens"`
	EvictedTokens int `json:"evicted_tokens"`
}

func replayTrace(t *testing.T, trace, flags string) (result replayed, printed string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "result")
	out, err := exec.Command(servetest.Binary(t), append([]string{"replay", "--trace", trace, "--output-file", path}, strings.Fields(flags)...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("radish replay %s: %v\n%s", flags, err, out)
	}
	line, _ := os.ReadFile(path)
	if err := json.Unmarshal(line, &result); err != nil {
		t.Fatal(err)
	}
	return result, string(out)
}

func stopServer(t testing.TB, s *servetest.Server) {
	t.Helper()
	if s.Signal(syscall.SIGTERM); s.Wait() != 0 {
		t.Fatal("the server did not stop cleanly")
	}
}

// converse sends requests one at a time. They continue, repeat or branch from earlier ones, with every
// option that changes what the cache does, and with a flush and a crash among them.
func converse(t *testing.T, s *servetest.Server, choices bool) (sent replayed) {
	random := rand.New(rand.NewPCG(1, 2))
	var history [][]int32
	for i := range 200 {
		prompt := servetest.Prompt(i, 1+random.IntN(40))
		if i > 0 && random.IntN(5) > 0 {
			earlier := history[max(i-1-random.IntN(14), 0)]
			if cut := earlier[:1+random.IntN(len(earlier))]; random.IntN(3) == 0 || len(earlier) > 100 {
				prompt = cut
			} else {
				prompt = slices.Concat(earlier, prompt)
			}
		}
		request := greedy(prompt, random.IntN(20))
		sampling := request["sampling_params"].(object)
		switch random.IntN(10) {
		case 0:
			request["cache_salt"] = "private"
		case 1:
			request["bypass_cache"] = true
		case 2:
			request["return_logprob"], request["logprob_start_len"] = true, len(prompt)/2
		case 3, 4:
			sampling["ignore_eos"], sampling["stop_token_ids"] = false, servetest.Prompt(i, 200)
		case 5:
			sampling["stop"] = []string{"e", "a"}
		}
		var reply servetest.Generation
		if choices && i%20 == 0 {
			var replies []servetest.Generation
			sampling["n"], sampling["temperature"], sampling["sampling_seed"] = 2, 1, i
			delete(sampling, "stop")
			s.Decode(s.Post("/generate", request), &replies)
			reply = replies[0]
		} else {
			reply = s.Generate(request)
		}
		history = append(history, slices.Concat(prompt, reply.OutputIDs))
		sent.Requests, sent.InputTokens, sent.HitTokens = i+1, sent.InputTokens+len(prompt), sent.HitTokens+reply.Meta.CachedTokens
		switch i {
		case 70:
			s.Flush()
		case 140:
			kill(t, s.SchedulerPid(), syscall.SIGKILL)
			s.AwaitLog("The scheduler is back")
		}
	}
	sent.HostHitTokens = int(s.Metric("sglang:cached_tokens_total", `cache_source="host"`))
	sent.EvictedTokens = int(s.Metric("sglang:evicted_tokens_total"))
	return sent
}

func TestARecordingReplaysWithExactlyTheServersHits(t *testing.T) {
	for _, c := range []struct {
		policy, serve, both string
		serial              bool
	}{
		{policy: "lru", serve: "--page-size 4", serial: true},
		{policy: "lfu", serve: "--record-trace-block-size 1 --disable-overlap-schedule", serial: true},
		{policy: "s3fifo", serve: "--page-size 8 --enable-hierarchical-cache", both: "--hicache-ratio 2"},
	} {
		t.Run(c.policy, func(t *testing.T) {
			trace, both := filepath.Join(t.TempDir(), "trace"), c.both+" --chunked-prefill-size 32"
			s := startTiny(t, strings.Fields(both+" "+c.serve+" --max-total-tokens 256 --radix-eviction-policy "+c.policy+" --record-trace "+trace)...)
			want := converse(t, s, !c.serial)
			stopServer(t, s)
			if want.HitTokens == 0 || want.EvictedTokens == 0 || (want.HostHitTokens > 0) == c.serial {
				t.Fatalf("the requests did not exercise the cache: %+v", want)
			}
			if strings.Contains(c.serve, "--disable-overlap-schedule") {
				both += " --disable-overlap-schedule"
			}
			modes := []string{both}
			if c.serial {
				modes = append(modes, "--serial")
			}
			for _, mode := range modes {
				if got, _ := replayTrace(t, trace, mode+" --capacity-tokens 256 --policy "+c.policy); got != want {
					t.Errorf("%s: the replay has %+v, and the server %+v", mode, got, want)
				}
			}
			content, _ := os.ReadFile(trace)
			if text := regexp.MustCompile(`"[a-z_]+":|true|[-\d.,\[\]{}\n]`).ReplaceAll(content, nil); len(text) > 0 {
				t.Errorf("the trace holds more than names and numbers: %.200s", text)
			}
		})
	}
}

func TestADefaultRecordingSaysHowFarItsReplayFallsShort(t *testing.T) {
	for pool, evicts := range map[string]bool{"16384": false, "512": true} {
		trace := filepath.Join(t.TempDir(), "trace")
		s := startTiny(t, "--max-total-tokens", pool, "--record-trace", trace)
		server := converse(t, s, false)
		stopServer(t, s)
		for _, mode := range []string{"", "--serial"} {
			got, printed := replayTrace(t, trace, mode+" --policy lru --capacity-tokens "+pool)
			said := regexp.MustCompile(`and ([\d,]+) of its hits`).FindStringSubmatch(printed)
			if said == nil || (got.EvictedTokens > 0) != evicts {
				t.Fatalf("the replay has %+v, and printed:\n%s", got, printed)
			}
			shortfall, _ := strconv.Atoi(strings.ReplaceAll(said[1], ",", ""))
			beyond := got.HitTokens - (server.HitTokens - shortfall)
			t.Logf("a pool of %s %s: the server hit %d of %d, and the replay %d; it said %d fewer", pool, mode, server.HitTokens, server.InputTokens, got.HitTokens, shortfall)
			if !evicts && beyond != 0 || max(beyond, -beyond) > server.InputTokens/50 {
				t.Errorf("a pool of %s %s: the replay is %d tokens from what it said", pool, mode, beyond)
			}
		}
	}
}

func TestAFullDiskDisturbsNoRequestAndLeavesAValidTrace(t *testing.T) {
	trace := filepath.Join(t.TempDir(), "trace")
	// A limit on file size cuts a write short as a full disk does. It is 2 or 4 KiB, by the shell.
	s := servetest.Run(t, exec.Command("sh", "-c", `ulimit -f 4 && exec "$0" "$@"`, servetest.Binary(t), "serve", "--port", "0", "--device", "cpu",
		"--model-path", testmodel.Tiny(t, "qwen3"), "--record-trace", trace, "--record-trace-block-size", "1")).AwaitReady()
	for _, length := range []int{10, 300, 300, 10} {
		if got := s.Generate(greedy(servetest.Prompt(1, length), 3)); len(got.OutputIDs) != 3 {
			t.Errorf("the reply is %+v", got)
		}
	}
	stopServer(t, s)
	if warnings := strings.Count(s.Log(), "--record-trace cannot write"); warnings != 1 {
		t.Errorf("the log has %d warnings", warnings)
	}
	got, printed := replayTrace(t, trace, "--policy lru --capacity-tokens 1k")
	if got.Requests != 2 || got.HitTokens != 9 || !strings.Contains(printed, "could not write 2 of its requests") {
		t.Errorf("the replay has %+v, and printed:\n%s", got, printed)
	}
}
