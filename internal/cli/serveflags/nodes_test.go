package serveflags

import (
	"fmt"
	"strings"
	"testing"

	"radish/internal/engine"
	"radish/internal/nodes"
)

const nodeSecret = "hunter2, and then some more"

func TestNodeFlagsReachTheirOptionsAndTheSecretDoesNot(t *testing.T) {
	t.Setenv(nodes.SecretVariable, nodeSecret)
	result, err := parse("--tp 4 --nnodes 2 --node-rank 1 --nccl-init-addr [fd00::1]:25000")
	if err != nil {
		t.Fatal(err)
	}
	if got := result.Options.Worker.Engine.Nodes; got != (engine.Nodes{Count: 2, Rank: 1, Address: "[fd00::1]:25000"}) || len(result.Notes) > 0 {
		t.Errorf("the options are %+v, with the notes %q", got, result.Notes)
	}
	if all := fmt.Sprintf("%+v", result); strings.Contains(all, "hunter2") {
		t.Errorf("the secret is in %s", all)
	}
}

func TestOneNodeIgnoresTheAddress(t *testing.T) {
	result, err := parse("--dist-init-addr anything")
	if err != nil || len(result.Notes) != 1 || !strings.HasPrefix(result.Notes[0], "--dist-init-addr has no effect here") {
		t.Errorf("got %+v, %v", result, err)
	}
}

func TestEachMistakeAboutNodesGetsOneLine(t *testing.T) {
	t.Setenv(nodes.SecretVariable, "")
	const two = "--tp 2 --nnodes 2 "
	for line, want := range map[string]string{
		"--nnodes 0":                 "--nnodes must be a whole number from 1",
		"--node-rank 1":              "--node-rank 1 is out of range: with --nnodes 1",
		"--nnodes 2":                 "--nnodes 2 does not divide --tp-size 1",
		"--nnodes 3 --tp 8":          "--nnodes 3 does not divide --tp-size 8",
		two + "--node-rank 2":        "from 0 to 1",
		two + "--device cpu":         "conflicts with --device cpu",
		two:                          "needs --dist-init-addr",
		two + "--dist-init-addr h":   "must be the head's HOST:PORT",
		two + "--dist-init-addr h:0": "needs a port",
		two + "--dist-init-addr h:1": "needs a secret, in RADISH_DIST_SECRET or --dist-secret-file",
		two + "--dist-init-addr h:1 --dist-secret hunter2": "--dist-secret-file cannot be read",
	} {
		_, err := parse(line)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want one line with %q", line, err, want)
		}
	}
}
