package engine

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"radish/internal/compute"
	"radish/internal/compute/shard"
	"radish/internal/nodes"
	"radish/internal/testutil/testmodel"
	"radish/internal/version"
	"radish/kernels"
)

// onTwoNodes spreads the ranks over two nodes in this process, which talk over loopback. The CPU stands in
// for their GPUs, and its collectives for NCCL.
func onTwoNodes(t *testing.T, options Options) Options {
	t.Helper()
	originalOpen, originalVersion := openGPU, version.Version
	openGPU, version.Version = openCPU, "v1"
	t.Cleanup(func() { openGPU, version.Version = originalOpen, originalVersion })
	t.Setenv(nodes.SecretVariable, "the secret of the engine's tests")
	t.Setenv("RADISH_KERNEL_CACHE", t.TempDir())
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	options.Device = ""
	options.Nodes = Nodes{Count: 2, Address: listener.Addr().String()}
	return options
}

// startNode runs node 1, and returns a function that waits for its end.
func startNode(t *testing.T, options Options) (wait func() ([]NodeState, error)) {
	options.Nodes.Rank = 1
	var (
		states []NodeState
		err    error
	)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		err = ServeAsNode(options, zap.NewNop(), func(state NodeState) { states = append(states, state) })
	}()
	t.Cleanup(func() { <-ended })
	return func() ([]NodeState, error) {
		<-ended
		return states, err
	}
}

func wantCause(t *testing.T, who string, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "\n") {
		t.Errorf("%s ends with %v, want one line with %q", who, err, cause)
	}
}

func TestTwoNodesGiveTheBitsOfOne(t *testing.T) {
	hybrid := onRanks(familyOptions(testmodel.Wide(t, "deltanet"), "cpu"), shard.Size{Ranks: 4, ExpertRanks: 2})
	dflash := onRanks(drafterOptions(testmodel.WithDrafter(t, "dflash"), "cpu"), shard.Size{Ranks: 2})
	mtp := onRanks(drafterOptions(testmodel.WithDrafter(t, "mtp-qwen3.5-moe"), "cpu"), shard.Size{Ranks: 2})
	standalone := onRanks(copyOf(testmodel.Tiny(t, "llama"), "cpu"), shard.Size{Ranks: 2})
	for name, options := range map[string]Options{"a hybrid with experts": hybrid, "an MTP head": mtp, "DFlash": dflash, "a draft model": standalone} {
		t.Run(name, func(t *testing.T) {
			options.MaxTotalTokens, options.MaxRunning, options.ChunkTokens, options.ContextTokens = 4096, 3, 64, 256
			one := newServer(t, open(t, options, nil))
			want := converse(one, 8)

			options = onTwoNodes(t, options)
			startNode(t, options)
			two := newServer(t, open(t, options, nil))
			if got := converse(two, 8); !reflect.DeepEqual(got, want) {
				t.Errorf("two nodes give\n%v\nand one gives\n%v", got, want)
			}
			if two.stats.Drafts != one.stats.Drafts || two.stats.KeptDrafts != one.stats.KeptDrafts || (one.stats.Drafts > 0) != (options.Speculation.Algorithm != "") {
				t.Errorf("two nodes keep %d of %d drafts, and one %d of %d", two.stats.KeptDrafts, two.stats.Drafts, one.stats.KeptDrafts, one.stats.Drafts)
			}
		})
	}
}

func smallOnTwoNodes(t *testing.T) Options {
	options := Options{Dir: testmodel.Wide(t, "dense").Dir, MaxTotalTokens: 64, MaxRunning: 1, ContextTokens: 64}
	return onTwoNodes(t, onRanks(options, shard.Size{Ranks: 2}))
}

func TestANodeWhoseDriverHangsEndsTheStart(t *testing.T) {
	options := smallOnTwoNodes(t)
	options.Parallelism.Timeout = 2 * time.Second
	hung := make(chan struct{})
	defer close(hung)
	openGPU = func(options Options, dtype kernels.DType) (compute.Device, error) {
		if options.Nodes.Rank == 0 {
			return openCPU(options, dtype)
		}
		<-hung
		return nil, errors.New("the test is over")
	}
	wait := startNode(t, options)
	_, err := Open(options, nil)
	const cause = "the GPUs of node 1 did not open within --dist-timeout (2s)"
	wantCause(t, "the head", err, cause)
	_, err = wait()
	wantCause(t, "the node", err, cause)
}

func TestTheHostSlotsOfBothNodesComeBackFromBytes(t *testing.T) {
	options := smallOnTwoNodes(t)
	options.HostTier, options.HostRatio = true, 4
	wait := startNode(t, options)
	e, err := Open(options, nil)
	if err != nil {
		t.Fatal(err)
	}
	s := newServer(t, e)
	request := ask(randomPrompt(1, 40), 4, 1)
	// fromHost returns the request's answer after another has pushed it out of the pool, and the host's bytes were changed.
	fromHost := func(change func(slots []byte)) answer {
		s.run(ask(randomPrompt(2, 60), 4, 0))
		slots := make([]byte, e.Info.HostTokens*e.Memory.HostSlotBytes())
		err := e.Memory.ReadHostSlots(slots, 0)
		if err == nil {
			err = e.Memory.WriteHostSlots(make([]byte, len(slots)), 0)
		}
		change(slots)
		if err := errors.Join(err, e.Memory.WriteHostSlots(slots, 0)); err != nil {
			t.Fatal(err)
		}
		return s.run(request)[0]
	}
	want := s.run(request)[0]
	if got := fromHost(func([]byte) {}); got.onHost == 0 || !reflect.DeepEqual(got.scores, want.scores) {
		t.Errorf("with %d tokens from the host the scores are %v, want %v", got.onHost, got.scores, want.scores)
	}
	if got := fromHost(func(slots []byte) { clear(slots[len(slots)/2:]) }); reflect.DeepEqual(got.scores, want.scores) {
		t.Error("the second node's bytes make no difference")
	}

	if err := e.Close(); err != nil {
		t.Error(err)
	}
	states, err := wait()
	wantCause(t, "the node", err, "has left: it was stopped")
	if !slices.Equal(states, []NodeState{NodeJoined, NodeServing}) {
		t.Errorf("the node's states were %v", states)
	}
}

func TestANodeWithOneOtherBitOfWeightsIsRefused(t *testing.T) {
	options := smallOnTwoNodes(t)
	options.Parallelism.Timeout = 2 * time.Second
	other := options
	other.Dir = filepath.Join(t.TempDir(), "copy")
	path := filepath.Join(other.Dir, "model.safetensors")
	err := os.CopyFS(other.Dir, os.DirFS(options.Dir))
	weights, readErr := os.ReadFile(path)
	if err := errors.Join(err, readErr); err != nil {
		t.Fatal(err)
	}
	weights[len(weights)-2] ^= 1
	if err := os.WriteFile(path, weights, 0o600); err != nil {
		t.Fatal(err)
	}

	const cause = "node 1 (127.0.0.1) disagrees with the head: the digest of the model's weights is"
	wait := startNode(t, other)
	_, err = Open(options, nil)
	wantCause(t, "the head", err, "within --dist-timeout (2s): "+cause)
	_, err = wait()
	wantCause(t, "the node", err, cause)
}

func TestEachNodeLearnsWhyTheOtherCannotStart(t *testing.T) {
	t.Run("the node has no card", func(t *testing.T) {
		options := smallOnTwoNodes(t)
		openGPU = func(options Options, dtype kernels.DType) (compute.Device, error) {
			if options.Nodes.Rank == 1 {
				return nil, errors.New("the slot is empty")
			}
			return openCPU(options, dtype)
		}
		wait := startNode(t, options)
		_, err := Open(options, nil)
		wantCause(t, "the head", err, "node 1 (127.0.0.1) has left: cannot use GPU 0: the slot is empty")
		_, err = wait()
		wantCause(t, "the node", err, "the slot is empty")
	})
	t.Run("the head finds no room", func(t *testing.T) {
		options := smallOnTwoNodes(t)
		options.MemFraction = 1e-9
		wait := startNode(t, options)
		_, err := Open(options, nil)
		wantCause(t, "the head", err, "--mem-fraction-static")
		_, err = wait()
		wantCause(t, "the node", err, "--mem-fraction-static")
	})
}

// A fault at a start turns a feature off for good. NCCL may report a lost node before the head has noticed it.
func TestAFailedStartIsNoFaultOfTheCardIfANodeHasVanished(t *testing.T) {
	for _, isAlive := range []bool{true, false} {
		config := nodes.Config{Address: "127.0.0.1:0", Secret: []byte("a secret"), Nodes: 2, Timeout: time.Minute, Log: zap.NewNop()}
		head, err := nodes.Listen(config, "")
		if err != nil {
			t.Fatal(err)
		}
		config.Address = head.Address()
		member, err := nodes.Join(t.Context(), config, 1)
		if err != nil {
			t.Fatal(err)
		}
		if isAlive {
			go func() { _ = member.Serve(nil, nil) }()
		}
		s := &starter{Engine: Engine{head: head}}
		err = s.leaveNodes(compute.AsFault(errors.New("NCCL has failed")))
		member.Leave(err)
		wantCause(t, "the head", err, "NCCL has failed")
		if errors.Is(err, compute.ErrFault) != isAlive || strings.Contains(err.Error(), "node 1 (127.0.0.1) no longer answers") == isAlive {
			t.Errorf("whether the node lives is %t, and the error is %v", isAlive, err)
		}
	}
}

func TestNodesCompareEveryOptionThatIsNotTheirOwn(t *testing.T) {
	// These may differ, or are compared by what they lead to. A new option goes here or in Options.settings.
	own := strings.Fields("Dir Device GPU Threads CPUFloat32 FeaturesOff DiskTier DigestDir DraftDir GPUStep Rank Address SecretFile IsRejoining")
	var options Options
	unchanged := options.settings()
	var visit func(value reflect.Value)
	visit = func(value reflect.Value) {
		for field, value := range value.Fields() {
			switch {
			case value.Kind() == reflect.Struct:
				visit(value)
				continue
			case value.Kind() == reflect.Bool:
				value.SetBool(true)
			case field.Name == "DType":
				value.SetString("half")
			case value.Kind() == reflect.String:
				value.SetString("dummy")
			default:
				value.Set(reflect.ValueOf(2).Convert(value.Type()))
			}
			if isCompared := !reflect.DeepEqual(options.settings(), unchanged); isCompared == slices.Contains(own, field.Name) {
				t.Errorf("whether nodes compare %s is %t", field.Name, isCompared)
			}
			value.SetZero()
		}
	}
	visit(reflect.ValueOf(&options).Elem())
}

func TestABuildWithoutANameIsKnownByItsBytes(t *testing.T) {
	defer func(original string) { version.Version = original }(version.Version)
	for name, isNamed := range map[string]bool{"v1.2": true, "v1.2-dirty": false, "unknown": false} {
		version.Version = name
		if got, err := release(); err != nil || (got == name) != isNamed || !strings.HasPrefix(got, name) {
			t.Errorf("%s is known as %q, %v", name, got, err)
		}
	}
}
