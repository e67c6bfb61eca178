package e2e

import (
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"radish/internal/nodes"
	"radish/internal/testutil/servetest"
	"radish/internal/testutil/testmodel"
)

const nodeSecret = "the secret of the nodes' tests"

// twoNodeFlags returns what both nodes of a group on loopback are given, and sets their secret.
func twoNodeFlags(t *testing.T, dir string) string {
	t.Helper()
	t.Setenv(nodes.SecretVariable, nodeSecret)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return "--model-path " + dir + " --device cuda --tp-size 2 --nnodes 2 --dist-init-addr " + listener.Addr().String() + " "
}

func launch(t *testing.T, flags string) *servetest.Server {
	t.Helper()
	s := servetest.Launch(t, strings.Fields(flags)...)
	s.AwaitListening()
	return s
}

func wantProbes(t *testing.T, s *servetest.Server, health, ready int) {
	t.Helper()
	if gotHealth, gotReady := s.Get("/health").Status, s.Get("/ready").Status; gotHealth != health || gotReady != ready {
		t.Errorf("/health answers %d and /ready %d, want %d and %d", gotHealth, gotReady, health, ready)
	}
}

func TestANodeThatWaitsAnswersOnlyProbes(t *testing.T) {
	t.Setenv("RADISH_KERNEL_CACHE", t.TempDir())
	node := launch(t, twoNodeFlags(t, testmodel.Tiny(t, "llama"))+"--node-rank 1")
	node.AwaitLog("Waiting for the head")
	wantProbes(t, node, http.StatusOK, http.StatusServiceUnavailable)
	if reply := node.Post("/generate", greedy([]int32{1}, 1)); reply.Status != http.StatusNotFound || !strings.Contains(reply.Body, "Send requests to node 0") {
		t.Errorf("a request got %d: %s", reply.Status, reply.Body)
	}
	node.Signal(syscall.SIGTERM)
	if code := node.Wait(); code != 0 || strings.Contains(node.Log(), nodeSecret) {
		t.Errorf("the exit status is %d, or the secret is in the log", code)
	}
}

func TestANodeWithNoHeadExitsWithTheCause(t *testing.T) {
	t.Setenv("RADISH_KERNEL_CACHE", t.TempDir())
	node := launch(t, twoNodeFlags(t, testmodel.Tiny(t, "llama"))+"--node-rank 1 --dist-timeout 2")
	if code := node.Wait(); code != 1 {
		t.Errorf("the exit status is %d", code)
	}
	node.AwaitLog(`\nradish: cannot join the head at 127.0.0.1:\d+ within --dist-timeout \(2s\): .*connection refused.*\n$`)
}
