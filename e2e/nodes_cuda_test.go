//go:build cuda

package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"radish/internal/testutil/gputest"
	"radish/internal/testutil/servetest"
	"radish/internal/testutil/testmodel"
)

// twoNodes is a group on loopback, each of whose nodes has one simulated card.
type twoNodes struct {
	t          *testing.T
	flags      string
	head, node *servetest.Server
}

func (g *twoNodes) launchNode() { g.node = launch(g.t, g.flags+"--node-rank 1") }

func (g *twoNodes) awaitServing() {
	g.t.Helper()
	servetest.Eventually(g.t, "both nodes are ready", func() bool {
		return g.head.Get("/ready").Status == http.StatusOK && g.node.Get("/ready").Status == http.StatusOK
	})
}

// nodeRequests has a greedy request with logprobs, and one that samples with a penalty under a grammar.
func nodeRequests(tokens int) []object {
	plain, constrained := greedy(servetest.Prompt(1, 9), tokens), greedy(servetest.Prompt(2, 3), tokens)
	plain["return_logprob"], plain["top_logprobs_num"], plain["logprob_start_len"] = true, 2, 0
	constrained["return_logprob"] = true
	constrained["sampling_params"] = object{"temperature": 0.9, "sampling_seed": 5, "frequency_penalty": 0.5, "max_new_tokens": tokens, "regex": "[a-z ]{900}"}
	return []object{plain, constrained}
}

func openStreams(s *servetest.Server, tokens int) (streams []*servetest.Stream) {
	for _, request := range nodeRequests(tokens) {
		streams = append(streams, s.Stream(request))
	}
	return streams
}

// finish returns each stream's last event, which has all its tokens and logprobs.
func finish(streams []*servetest.Stream) (outputs []servetest.Generation) {
	for _, stream := range streams {
		outputs = append(outputs, stream.Finish())
	}
	return outputs
}

// onlyInTestNodes leaves a test to `make test-nodes`.
func onlyInTestNodes(t *testing.T) {
	t.Helper()
	gputest.NeedSimulatedH100(t)
	if !gputest.WantsAllSizes(t) {
		t.Skip("it runs in make test-nodes")
	}
}

func TestCUDATwoNodesEqualOneAndSurviveTheLossOfEither(t *testing.T) {
	gputest.NeedSimulatedH100(t)
	const (
		tokens = 80
		limits = "--max-total-tokens 256 --max-running-requests 2 --chunked-prefill-size 16 --dist-timeout 20 "
	)
	dir := testmodel.Tiny(t, "llama")
	t.Setenv("GPUSIM_DEVICES", "2")
	alone := startCUDA(t, dir, "--device cuda --tp-size 2 "+limits)
	want := finish(openStreams(alone, tokens))
	for _, output := range want {
		if len(output.OutputIDs) != tokens || len(output.Meta.OutputLogprobs) != tokens {
			t.Fatalf("one node gives %+v", output)
		}
	}
	alone.Signal(syscall.SIGTERM)

	t.Setenv("GPUSIM_DEVICES", "1")
	g := &twoNodes{t: t, flags: twoNodeFlags(t, dir) + limits}
	g.head = launch(t, g.flags)
	// The head has started without these, so only the other node's card can fault.
	armed := filepath.Join(t.TempDir(), "armed")
	t.Setenv("GPUSIM_FAULTS", "armed=fault")
	t.Setenv("GPUSIM_ARM", armed)
	g.launchNode()
	g.awaitServing()
	streams := openStreams(g.head, tokens)
	// strike checks that a fault comes in the middle of the streams, and waits until the head has noticed it.
	strike := func(fault func(), logged string) {
		t.Helper()
		for range 3 {
			streams[1].Next()
		}
		g.head.TakeLog()
		fault()
		g.head.AwaitLog(`(` + logged + `)(?s:.*)Restarting the scheduler. resuming_requests=2 failed_requests=0`)
		wantProbes(t, g.head, http.StatusOK, http.StatusServiceUnavailable)
	}

	t.Log("the head's scheduler dies")
	scheduler, ranksProcess := g.head.SchedulerPid(), g.node.SchedulerPid()
	strike(func() { kill(t, scheduler, syscall.SIGKILL) }, "crashed with exit code -9")
	g.node.AwaitLog(`the head \(.*\) closed its connection`)
	g.awaitServing()
	if g.node.SchedulerPid() == ranksProcess {
		t.Error("the node has kept its process")
	}

	t.Log("the other node dies, and is started again")
	strike(func() { kill(t, -g.node.Pid(), syscall.SIGKILL) }, `node 1 \(127.0.0.1\) closed its connection|NCCL`)
	g.launchNode()
	g.awaitServing()

	if gputest.WantsAllSizes(t) {
		t.Log("the other node's card faults")
		strike(func() {
			if err := os.WriteFile(armed, nil, 0o600); err != nil {
				t.Fatal(err)
			}
		}, "rank [01]: ")
		g.awaitServing()

		t.Log("the other node's ranks freeze")
		strike(func() { freeze(t, g.node.SchedulerPid()) }, `node 1 \(127.0.0.1\) has been silent for 20s|dist-timeout`)
		g.node.AwaitLog("was silent for 20s, and was killed")
	}
	if got := finish(streams); !reflect.DeepEqual(got, want) {
		t.Errorf("two nodes give\n%v\nand one gives\n%v", got, want)
	}
	if info := g.head.Get("/server_info").Body; strings.Contains(info, nodeSecret) || !strings.Contains(info, `"nnodes":2`) {
		t.Errorf("the server's information is %s", info)
	}

	t.Log("the whole head dies, and is started again")
	kill(t, -g.head.Pid(), syscall.SIGKILL)
	servetest.Eventually(t, "the node is not ready", func() bool { return g.node.Get("/ready").Status != http.StatusOK })
	wantProbes(t, g.node, http.StatusOK, http.StatusServiceUnavailable)
	g.head = launch(t, g.flags)
	g.awaitServing()

	t.Log("both get SIGTERM, and the node stays for the drain")
	streams = openStreams(g.head, tokens)
	g.node.Signal(syscall.SIGTERM)
	g.head.Signal(syscall.SIGTERM)
	if got := finish(streams); !reflect.DeepEqual(got, want) {
		t.Errorf("the new head gives\n%v\nand one node gives\n%v", got, want)
	}
	if headCode, nodeCode := g.head.Wait(), g.node.Wait(); headCode != 0 || nodeCode != 0 || strings.Contains(g.node.Log(), "--drain-timeout has passed") {
		t.Errorf("the exit statuses are %d and %d", headCode, nodeCode)
	}
}

func TestCUDAAnIdleHeadNoticesALostNodeAndRefusesWrongOnes(t *testing.T) {
	onlyInTestNodes(t)
	g := &twoNodes{t: t, flags: twoNodeFlags(t, testmodel.Tiny(t, "llama")) + "--max-total-tokens 64 --max-running-requests 1 --chunked-prefill-size 8 --disable-cuda-graph "}
	g.head = launch(t, g.flags)
	g.launchNode()
	g.awaitServing()
	refused := func(flags, cause string) {
		t.Helper()
		wrong := launch(t, g.flags+"--node-rank 1 "+flags)
		wrong.AwaitLog(`\nradish: .*` + cause + `.*\n$`)
		g.head.AwaitLog(cause)
		if code := wrong.Wait(); code != 1 {
			t.Errorf("the exit status is %d", code)
		}
	}
	refused("--page-size 4", `--page-size is "4" there`)
	t.Setenv("RADISH_DIST_SECRET", "the secret of another group")
	refused("", "has another secret")
	wantProbes(t, g.head, http.StatusOK, http.StatusOK)

	kill(t, -g.node.Pid(), syscall.SIGKILL)
	g.head.AwaitLog(`node 1 \(127.0.0.1\) closed its connection(?s:.*)Waiting up to 5m0s for the other nodes`)
	wantProbes(t, g.head, http.StatusOK, http.StatusServiceUnavailable)
}

func TestCUDATwoGB10sDraftAndReadTheDiskTier(t *testing.T) {
	onlyInTestNodes(t)
	t.Setenv("GPUSIM_CARD", "gb10")
	dir := testmodel.Tiny(t, "llama")
	g := &twoNodes{t: t, flags: twoNodeFlags(t, dir) + "--max-total-tokens 1024 --max-running-requests 1 --chunked-prefill-size 64 --disable-cuda-graph " +
		"--speculative-algorithm STANDALONE --speculative-adaptive=false --speculative-draft-model-path " + dir +
		" --hicache-storage-backend file --hicache-storage-prefetch-policy wait_complete --hicache-storage-min-free-space 1 "}
	unused := filepath.Join(t.TempDir(), "unused")
	g.head = launch(t, g.flags+"--hicache-storage-dir "+t.TempDir())
	g.node = launch(t, g.flags+"--node-rank 1 --hicache-storage-dir "+unused)
	g.awaitServing()
	request := greedy(servetest.Prompt(1, 260), 8)
	request["return_logprob"] = true
	want := g.head.Generate(request)
	servetest.Eventually(t, "the block is on the disk", func() bool { return g.head.Metric("sglang:backuped_tokens_total") == 256 })

	kill(t, g.node.SchedulerPid(), syscall.SIGKILL)
	g.head.AwaitLog("The scheduler is back")
	got := g.head.Generate(request)
	if got.Meta.CachedTokens != 256 || !reflect.DeepEqual(got.Meta.OutputLogprobs, want.Meta.OutputLogprobs) {
		t.Errorf("after a restart the reply is\n%+v\nand before\n%+v", got, want)
	}
	if rate := g.head.Metric("sglang:spec_accept_rate"); rate != 1 {
		t.Errorf("a copy of the target has %v of its drafts kept", rate)
	}
	if _, err := os.Stat(unused); err == nil {
		t.Error("the other node has made a folder for the disk tier")
	}
}
