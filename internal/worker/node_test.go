package worker

import (
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"radish/internal/engine"
)

func init() { serveAsNode = followScript }

// followScript stands in for a node's ranks. options.Dir is a file of words, and each process takes the first.
func followScript(options engine.Options, _ *zap.Logger, watch func(engine.NodeState)) error {
	script, _ := os.ReadFile(options.Dir)
	word, rest, _ := strings.Cut(string(script), " ")
	if err := os.WriteFile(options.Dir, []byte(rest), 0o600); err != nil {
		return err
	}
	switch word {
	case "crash":
		os.Exit(3)
	case "freeze":
		watch(engine.NodeJoined) // The next call waits until this state has been reported.
		watch(engine.NodeServing)
		_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
		select {}
	case "join":
		watch(engine.NodeJoined)
		return errors.New("the head has left")
	case "idle":
		watch(engine.NodeServing)
		time.Sleep(options.Parallelism.Timeout * 3 / 2)
		return errors.New("the head has left after a while")
	}
	if options.Nodes.IsRejoining {
		return errors.New("refused on its return")
	}
	return errors.New("refused at first")
}

func TestANodeReplacesItsProcessUntilItCannotJoin(t *testing.T) {
	for script, want := range map[string]struct {
		err    string
		logged []string
	}{
		"refuse":            {"refused at first", nil},
		"crash refuse":      {"refused at first", []string{"crashed with exit code 3"}},
		"join crash refuse": {"refused on its return", []string{"the head has left", "crashed with exit code 3"}},
		"freeze refuse":     {"refused on its return", []string{"was silent for 2s, and was killed"}},
		"idle refuse":       {"refused on its return", []string{"the head has left after a while"}},
		"crash join crash crash crash crash crash join": {"5 processes in a row ended before they joined",
			[]string{"code 3", "has left", "code 3", "code 3", "code 3", "code 3"}},
	} {
		t.Run(script, func(t *testing.T) {
			t.Parallel()
			options := engine.Options{Dir: t.TempDir() + "/script", Nodes: engine.Nodes{Count: 2, Rank: 1}}
			options.Parallelism.Timeout = 2 * time.Second
			if err := os.WriteFile(options.Dir, []byte(script), 0o600); err != nil {
				t.Fatal(err)
			}
			core, logs := observer.New(zap.ErrorLevel)
			node := &Node{Log: zap.New(core)}
			if err := node.Run(t.Context(), Options{Engine: options}); err == nil || !strings.Contains(err.Error(), want.err) {
				t.Errorf("the error is %v, want %q", err, want.err)
			}
			if logs.Len() != len(want.logged) || node.IsServing() {
				t.Fatalf("serving is %t, and the log has %v", node.IsServing(), logs.All())
			}
			for i, entry := range logs.All() {
				if !strings.Contains(entry.Message, want.logged[i]) {
					t.Errorf("line %d is %q, want %q", i, entry.Message, want.logged[i])
				}
			}
		})
	}
}
