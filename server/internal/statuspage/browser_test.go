//go:build browser

package statuspage_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"radish/internal/step"
	"radish/internal/testutil/servetest"
	"radish/internal/testutil/testmodel"
	"radish/internal/testutil/workertest"
	"radish/internal/wire"
)

// greedy keeps the chat box, which sets no temperature, to the model's script.
const greedy = `--preferred-sampling-params={"temperature": 0}`

// markup would add elements to the page, and change its title, if it were taken for HTML.
const markup = `<img src=x onerror="document.title='owned'"><b class=planted>&amp;</b></script>`

// saying is a model that answers everything with one line. The tiny tokenizer's first ids are bytes.
func saying(line string) workertest.Options {
	const endOfTurn = 1017
	return workertest.Options{Script: func(context []int32) int32 {
		for said := range len(line) {
			if context[len(context)-1-said] == '\n' {
				return int32(line[said])
			}
		}
		return endOfTurn
	}}
}

func TestThePageShowsNothingUntilItHasTheKey(t *testing.T) {
	const key = "s3cret-key"
	s := servetest.InProcess(t, saying("Yes."), greedy, "--api-key", key, "--served-model-name", "private")
	b := openTab(t, s.URL)
	b.await("#state", "Locked")
	b.enter("#key", "wrong")
	b.await("#login-error", "The server refused that key.")
	colour := func(id string) string { return b.evaluate(`getComputedStyle(document.getElementById(%q)).color`, id) }
	if colour("login-error") == colour("login-note") {
		t.Error("a refusal looks like the hint")
	}
	b.picture("wrong-key")
	if b.text("main") != "" || strings.Contains(b.evaluate("document.body.textContent"), "private") {
		t.Errorf("without the key the page has %q", b.text("body"))
	}

	b.enter("#key", key)
	b.await("#model", "private$")
	b.chat("Is it open?")
	b.await(".answer", "Yes.$")

	b.call("Page.reload", nil)
	servetest.Eventually(t, "the page has loaded again", func() bool { return b.text(".answer") == "" })
	b.await("#model", "private$")
	if kept := b.evaluate("localStorage.length + document.cookie"); kept != "0" || strings.Contains(strings.Join(b.requested, " "), key) {
		t.Errorf("the key outlives the tab (%s), or is in one of %v", kept, b.requested)
	}
}

func TestAHybridModelsPoolIsShownDivided(t *testing.T) {
	hybrid := workertest.Options{Info: wire.Info{ContextTokens: 1000, Caches: step.Caches{StateSlots: 100}}}
	s := servetest.InProcess(t, hybrid, "--max-total-tokens", "2000")
	// Each prompt leaves a state before its last token and one after it, and the second one more at their fork.
	prompt := servetest.Prompt(1, 300)
	s.Generate(servetest.Greedy(prompt, 1))
	s.Generate(servetest.Greedy(slices.Concat(prompt[:100], servetest.Prompt(9, 100)), 1))
	b := openTab(t, s.URL)
	b.await("#kv-share", "Full KV 20.0%$")
	b.await("#state-share", "States 25.0%: 0 in use, 5 cached$")
	b.await(`[data-reason="no_state"] td:last-child`, "200$")
	b.picture("hybrid")
}

func TestADiskTierIsShownWithItsLimit(t *testing.T) {
	model := testmodel.Tiny(t, "llama")
	for size, want := range map[string]string{"2G": "Disk tier 0.0 GB of 2.0 GB$", "0": "Disk tier 0.0 GB$"} {
		s := servetest.Start(t, "--model-path", model, "--hicache-storage-backend", "file", "--hicache-storage-dir", t.TempDir(), "--hicache-storage-max-size", size)
		openTab(t, s.URL).await("#disk", want)
	}
}

func TestFiguresFollowTheServer(t *testing.T) {
	var jam sync.RWMutex
	s := servetest.InProcess(t, workertest.Options{BeforeStep: func(*step.Batch) error {
		jam.RLock()
		defer jam.RUnlock()
		return nil
	}}, "--max-total-tokens", "2000", "--stall-timeout", "0.5")
	b := openTab(t, s.URL)
	expect := func(texts map[string]string) {
		t.Helper()
		for selector, want := range texts {
			b.await(selector, want+"$")
		}
	}
	missed := func(reason string) string { return "[data-reason=" + reason + "] td:last-child" }
	const firstToken = "[data-series=time_to_first_token] td"
	expect(map[string]string{"#state": "Ready", "#hit": "–", "#free": "2,000", "#queue": "0 waiting", firstToken: "–"})

	prompt := servetest.Prompt(1, 1000)
	s.Generate(servetest.Greedy(prompt, 1))
	s.Generate(servetest.Greedy(prompt, 1))
	s.Generate(servetest.Greedy(slices.Concat(prompt[:300], servetest.Prompt(9, 200)), 1))
	expect(map[string]string{
		"#hit": "52.0%", "#cached": "1,200", "#free": "800", "#used": "0", "#speed-note": "3 requests finished",
		missed("new"): "1,000", missed("diverged"): "200", missed("none"): "1", missed("evicted"): "0",
	})
	if width := b.evaluate(`document.getElementById("cached-bar").style.width`); width != "60%" {
		t.Errorf("the cached bar has a width of %s", width)
	}

	// Three requests wait a second at least, which the slow end of the latencies must show.
	jam.Lock()
	var waiting sync.WaitGroup
	for i := range 3 {
		waiting.Go(func() { s.Generate(servetest.Greedy(servetest.Prompt(20+i, 10), 1)) })
	}
	func() {
		defer jam.Unlock()
		expect(map[string]string{"#queue": "3 waiting", "#state": "Not ready"})
		b.await("#notice", "The server is shutting down, or a step is taking longer")
		time.Sleep(1500 * time.Millisecond)
	}()
	waiting.Wait()
	expect(map[string]string{"#queue": "0 waiting", "#state": "Ready", "#speed-note": "6 requests finished"})
	if p99 := b.text(firstToken); !strings.HasSuffix(p99, " s") {
		t.Errorf("the first token's p99 is %q", p99)
	}

	s.Flush()
	expect(map[string]string{"#cached": "0", "#free": "2,000"})
	b.resize(360, 1)
	if excess := b.evaluate("document.documentElement.scrollWidth - innerWidth"); excess != "0" {
		t.Errorf("the page is %s pixels wider than a phone", excess)
	}
	b.evaluate(`document.getElementById("misses").scrollIntoView()`)
	b.picture("phone")
}

func TestEachTurnShowsItsCachedTokensAndAllTextStaysText(t *testing.T) {
	s := servetest.InProcess(t, saying(markup), greedy, "--served-model-name", markup)
	b := openTab(t, s.URL)
	b.await("#model", markup+"$")
	var prompts, hits float64
	for turn, message := range []string{markup, "And then?", "Again"} {
		b.chat(message)
		b.await(".answer", markup+"$")
		prompt, hit := s.Metric("sglang:prompt_tokens_total")-prompts, s.Metric("sglang:cached_tokens_total")-hits
		b.await(".usage", fmt.Sprintf("%v of %v prompt tokens cached", hit, prompt))
		if turn == 0 && hit != 0 || turn > 0 && hit < 60 {
			t.Errorf("turn %d had %v cached tokens", turn, hit)
		}
		prompts, hits = prompts+prompt, hits+hit
	}
	if planted := b.evaluate(`document.querySelectorAll("img, .planted").length + document.title`); planted != "0Radish" {
		t.Errorf("planted elements and title: %s", planted)
	}

	b.click("#reset")
	b.await("#turns", "$")
	b.chat(markup)
	b.await(".usage", fmt.Sprintf("%v of ", s.Metric("sglang:prompt_tokens_total")-prompts-1))
}

func TestAFailedTurnSaysWhyAndAStoppedOneEndsItsWork(t *testing.T) {
	var slow atomic.Bool
	model := saying(strings.Repeat("On and on. ", 400))
	model.BeforeStep = func(*step.Batch) error {
		if slow.Load() {
			time.Sleep(200 * time.Millisecond)
		}
		return nil
	}
	s := servetest.InProcess(t, model, greedy)
	b := openTab(t, s.URL)
	b.await("#state", "Ready")
	tooLong := strings.Repeat("7", 5000)
	b.chat(tooLong)
	if problem := b.text(".problem"); !strings.Contains(problem, "4,096") || b.evaluate(`document.getElementById("text").value`) != tooLong {
		t.Errorf("the problem is %q, or the message is lost", problem)
	}

	// This fits only if the failed turn has left the history.
	slow.Store(true)
	b.enter("#text", "Go on")
	b.await(".answer", "On")
	b.click("#stop")
	b.await(".problem", "Stopped.$")
	servetest.Eventually(t, "the request is aborted", func() bool { return s.Metric("sglang:num_aborted_requests_total") == 1 })
}
