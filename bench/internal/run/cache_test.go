package run

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"radish/bench/internal/client"
	"radish/bench/internal/mock"
	"radish/bench/internal/record"
)

func TestEachProtocolGivesItsHits(t *testing.T) {
	for flags, hits := range map[string]int{"": 0, "--cache-protocol warm": 4 * 99, "--cache-protocol primed --primed-share 0.3": 4 * 30} {
		virtual(t, flags, func(t *testing.T) {
			server := timed(&mock.Server{})
			for range 2 {
				r := valid(t, server, small+"--seed 1 "+flags)
				near(t, "hits", r.CachedTokens, float64(hits))
				near(t, "hit rate", r.CacheHitRate, float64(hits)/400)
				near(t, "counted requests", r.Counters.Requests, 4)
				if *r.Planned != (record.Range{Min: hits, Max: hits}) || !r.FlushedCache || len(r.Epochs) != 1 {
					t.Errorf("planned %v, flushed %v, epochs %v", r.Planned, r.FlushedCache, r.Epochs)
				}
			}
		})
	}
}

func TestAsIsShowsWhatAnEarlierRunLeft(t *testing.T) {
	virtual(t, "twice", func(t *testing.T) {
		server := timed(&mock.Server{})
		near(t, "hits after the warm-up", valid(t, server, small+"--seed 1 --cache-protocol as-is").CachedTokens, 0)
		r := valid(t, server, small+"--seed 1 --cache-protocol as-is")
		wantText(t, r.Notices, "already warm: at least 396 of the 396")
		if r.FlushedCache {
			t.Error("recorded as flushed")
		}
	})
}

func TestTheOrderOfRunsDoesNotMatter(t *testing.T) {
	virtual(t, "up, then down", func(t *testing.T) {
		server := timed(&mock.Server{PerPromptToken: time.Millisecond})
		for _, users := range []int{1, 4, 16, 16, 4, 1} {
			r := valid(t, server, fmt.Sprint(small, "--num-prompts 16 --seed 7 --max-concurrency ", users))
			near(t, "TTFT", r.TTFT.Mean, 200)
			near(t, "duration", &r.Duration, 0.28*16/float64(users))
			near(t, "hits", r.CachedTokens, 0)
			if r.CacheProtocol != record.Cold {
				t.Errorf("protocol %q", r.CacheProtocol)
			}
		}
	})
}

// An honest server must never be accused, and one that skips the flush must always be caught.
func TestThePlanFitsEveryWorkloadBackendAndPageSize(t *testing.T) {
	workloads := []string{
		small,
		"--dataset-name generated-shared-prefix --gsp-num-groups 2 --gsp-prompts-per-group 3 --gsp-system-prompt-len 70 --gsp-question-len 40 --gsp-output-len 3 ",
		"--dataset-name multi-turn --num-prompts 3 --multi-turn-system-prompt-len 90 --multi-turn-question-len 7 --multi-turn-output-len 20 --multi-turn-num-turns 3 ",
	}
	for w, load := range workloads {
		for b, backend := range []string{"sglang", "vllm", "sglang-oai-chat"} {
			page, users := []int{1, 16}[(w+b)%2], []int{1, 2, 0}[(w+2*b)%3]
			flags := fmt.Sprintf("%s--seed 3 --backend %s --max-concurrency %d", load, backend, users)
			virtual(t, fmt.Sprint(w, backend, page), func(t *testing.T) {
				server := timed(&mock.Server{PageSize: page, Kind: []string{client.SGLang, client.VLLM, client.Radish}[b]})
				for _, protocol := range []string{"cold", "primed", "warm"} {
					valid(t, server, flags+" --cache-protocol "+protocol)
				}
				server.IgnoreFlush = true
				wantInvalid(t, measure(t, server, flags), "the flush did not empty the cache")
			})
		}
	}
}

func TestAResetThatWasRefusedWith200IsNoticed(t *testing.T) {
	virtual(t, "vllm", func(t *testing.T) {
		server := timed(&mock.Server{Kind: client.VLLM, PageSize: 16, IgnoreFlush: true})
		near(t, "hits, from the counters", valid(t, server, small+"--backend vllm --seed 1").CachedTokens, 0)
		wantInvalid(t, measure(t, server, small+"--backend vllm --seed 1"), "hits differ from the plan: 384 cached tokens where 0 to 0 were planned")
	})
	virtual(t, "radish", func(t *testing.T) {
		r := measure(t, timed(&mock.Server{IgnoreFlush: true}), small)
		wantInvalid(t, r, "the flush did not change the cache epoch")
		wantInvalid(t, r, "the cache held 108 tokens right after the flush")
	})
}

func TestAColdRunOnVLLMIsColdInEveryTier(t *testing.T) {
	const flags = small + "--backend vllm --seed 1"
	for _, old := range []bool{false, true} {
		for _, offloads := range []bool{false, true} {
			virtual(t, fmt.Sprint("old ", old, ", offloads ", offloads), func(t *testing.T) {
				server := timed(&mock.Server{Kind: client.VLLM, PageSize: 16, PoolTokens: 4096, PerPromptToken: time.Millisecond, OldVLLM: old, Offloads: offloads})
				for range 2 {
					r := valid(t, server, flags)
					near(t, "TTFT", r.TTFT.Mean, 200)
					near(t, "pool", r.Server.PoolTokens, 4096)
				}
				// Some connectors cannot be reset, and vLLM calls that a success.
				server.IgnoreFlush = true
				wantInvalid(t, measure(t, server, flags), "384 cached tokens where 0 to 0 were planned")
			})
		}
	}
}

func TestInterferenceSpoilsTheRun(t *testing.T) {
	flush, visit := (*mock.Server).Flush, func(s *mock.Server) { s.Occupy()() }
	for _, c := range []struct {
		kind string
		act  func(*mock.Server)
		want string
	}{
		{client.Radish, flush, "the cache epoch changed during the run (e1, e2)"},
		{client.SGLang, flush, "hits differ from the plan: 99 cached tokens where 396 to 396"},
		{client.Radish, visit, "someone else's requests were served during the run: 1 besides its own 8"},
		{client.SGLang, visit, "someone else's requests"},
		{client.VLLM, visit, "someone else's requests"},
	} {
		virtual(t, c.kind, func(t *testing.T) {
			server := timed(&mock.Server{Kind: c.kind})
			server.Intercept = func(n int, _ http.ResponseWriter) bool {
				if n == 6 { // After the warm-up, the priming and one measured request.
					c.act(server)
				}
				return false
			}
			wantInvalid(t, measure(t, server, small+"--backend sglang-oai --cache-protocol warm --max-concurrency 1"), c.want)
		})
	}
}

func TestReplicasAreNotMistakenForAFlush(t *testing.T) {
	for epochs, valid := range map[string]bool{"ababa": true, "aabbb": false, "ababc": false} {
		virtual(t, epochs, func(t *testing.T) {
			router := timed(&mock.Server{Kind: client.Generic, Intercept: func(n int, w http.ResponseWriter) bool {
				w.Header().Set("X-Radish-Cache-Epoch", epochs[n:n+1])
				return false
			}})
			r := measure(t, router, small+"--backend openai --cache-protocol as-is --num-prompts 5 --max-concurrency 1 --warmup-requests 0")
			if r.Valid != valid {
				t.Error(r.InvalidReasons, r.Notices)
			}
		})
	}
}

func TestThePlanAllowsForEvictionButNotForADeadCache(t *testing.T) {
	virtual(t, "small pool", func(t *testing.T) {
		r := valid(t, timed(&mock.Server{PoolTokens: 250}), small+"--cache-protocol warm --max-concurrency 1")
		near(t, "hits", r.CachedTokens, 0)
		wantText(t, r.Notices, "does not fit the pool of 250 tokens")
	})
	virtual(t, "cache off", func(t *testing.T) {
		server := timed(&mock.Server{DisableCache: true})
		valid(t, server, "--dataset-name multi-turn --num-prompts 1")
		wantInvalid(t, measure(t, server, small+"--cache-protocol warm"), "the server's prefix cache is off")
	})
}

func TestAFlushWaitsForIdlenessOrStopsTheRun(t *testing.T) {
	for _, kind := range []string{client.SGLang, client.VLLM} {
		virtual(t, kind, func(t *testing.T) {
			server := timed(&mock.Server{Kind: kind})
			time.AfterFunc(100*time.Second, server.Occupy())
			wantError(t, server, small+"--backend sglang-oai", "the server did not go idle within 1m0s")
			if n := len(server.Seen()); n != 1 {
				t.Errorf("%d requests were sent, want the warm-up alone", n)
			}
			valid(t, server, small+"--backend sglang-oai")
		})
	}
}

func TestAServerWithNoFiguresIsUnverified(t *testing.T) {
	virtual(t, "generic", func(t *testing.T) {
		server := timed(&mock.Server{Kind: client.Generic})
		wantError(t, server, small, "/generate answered 404 Not Found")
		wantError(t, server, small+"--backend openai", "this server has no flush route")
		r := measure(t, server, small+"--backend openai --cache-protocol as-is")
		line, _ := json.Marshal(r)
		for _, want := range []string{`"valid":true,"verified":false,"invalid_reasons":[]`, `"cached_tokens":null,"cache_hit_rate":null`, `"retractions":null`,
			`"cache_epochs":null`, `"foreign_requests":null`, `"flushed_cache":false`, `"request_rate":null`, `"total_input_tokens":400`} {
			wantText(t, []string{string(line)}, want)
		}
		for name := range server.Seen()[1].Body {
			if !strings.Contains("model prompt max_tokens temperature top_p stream stream_options ignore_eos", name) {
				t.Errorf("sent the field %q to a plain server", name)
			}
		}
	})
}

func TestNoEnvironmentVariableFlushes(t *testing.T) {
	t.Setenv("SGLANG_IS_IN_CI", "true")
	virtual(t, "ci", func(t *testing.T) {
		if r := valid(t, timed(&mock.Server{}), small+"--cache-protocol as-is"); r.Epochs[0] != "e0" {
			t.Errorf("epochs %v", r.Epochs)
		}
	})
}

func TestKeysAreUsedAndNeverRecorded(t *testing.T) {
	virtual(t, "sglang", func(t *testing.T) {
		server := timed(&mock.Server{Kind: client.SGLang, APIKey: "SECRET1", AdminKey: "SECRET2"})
		wantError(t, server, small, "pass --api-key")
		wantError(t, server, small+"--api-key SECRET0", "refused the key (/v1/models answered 401 Unauthorized: Incorrect key [key])")
		wantError(t, server, small+"--api-key SECRET1", "pass the server's --admin-api-key")
		wantError(t, server, small+"--api-key SECRET1 --admin-api-key SECRET0", "refused --admin-api-key")
		for _, flags := range []string{"--admin-api-key SECRET2 --header X-A=SECRET3 X-B=SECRET4", "--cache-protocol as-is --tag SECRET1"} {
			r := valid(t, server, small+"--api-key SECRET1 --output-details "+flags)
			if line, _ := json.Marshal(r); strings.Contains(string(line), "SECRET") || r.ServerInfo["page_size"] != 1.0 {
				t.Error(string(line))
			}
		}
		if got := server.Seen()[2].Header.Get("X-B"); got != "SECRET4" {
			t.Errorf("the header arrived as %q", got)
		}
	})
	virtual(t, "the admin key alone", func(t *testing.T) {
		valid(t, timed(&mock.Server{APIKey: "one", AdminKey: "two"}), small+"--admin-api-key two")
	})
}

func TestHitsAreRecordedByTierAndARefillIsNoticed(t *testing.T) {
	virtual(t, "storage", func(t *testing.T) {
		server := timed(&mock.Server{FromStorage: true})
		const flags = small + "--backend sglang --seed 1 --max-concurrency 1 "
		valid(t, server, flags)
		report := valid(t, server, flags+"--cache-protocol as-is").CacheReport
		if *report.StorageTokens != 396 || *report.DeviceTokens != 0 || *report.StorageBackend != "file" {
			t.Errorf("the report is %+v", report)
		}
		// Another replica that serves the same prompts writes them again after the flush.
		var prompts [][]int32
		for _, seen := range server.Seen() {
			prompts = append(prompts, seen.Prompt)
		}
		server.Intercept = func(int, http.ResponseWriter) bool {
			server.Refill(prompts)
			return false
		}
		r := measure(t, server, flags)
		wantInvalid(t, r, "396 tokens came from the storage tier although the run had evicted none: another replica has refilled it")
		wantInvalid(t, r, "0 to 0 were planned; some came from the storage tier")
	})
}
