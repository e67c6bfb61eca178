package nodes

import (
	"bytes"
	"context"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"radish/internal/compute/ranks"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience ends a failing test, and measures nothing.
const patience = time.Minute

const testSecret = "a secret that is long enough"

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func wantError(t *testing.T, err error, fragments ...string) {
	t.Helper()
	for _, fragment := range fragments {
		if err == nil || !strings.Contains(err.Error(), fragment) || strings.Contains(err.Error(), "\n") {
			t.Fatalf("the error is %v, and should be one line with %q", err, fragment)
		}
	}
}

func await[T any](tb testing.TB, channel <-chan T) T {
	tb.Helper()
	select {
	case value := <-channel:
		return value
	case <-time.After(patience):
		tb.Fatal("gave up waiting")
		panic("unreachable")
	}
}

// testHead listens on a free port of the loopback interface.
type testHead struct {
	*Head
	logs *observer.ObservedLogs
	// nodeConfig is right for the other nodes.
	nodeConfig Config
}

func listen(tb testing.TB, nodes, ranksPerNode int, timeout time.Duration) *testHead {
	tb.Helper()
	core, logs := observer.New(zap.DebugLevel)
	config := Config{
		Address: "127.0.0.1:0", Secret: []byte(testSecret), Nodes: nodes, RanksPerNode: ranksPerNode,
		Terms: map[string]string{"the release": "v1", "--dtype": "auto"}, Timeout: timeout, Log: zap.New(core),
	}
	head, err := Listen(config, "graphs")
	check(tb, err)
	tb.Cleanup(func() { head.Close(io.EOF) })
	config.Address = head.Address()
	config.Log = zap.NewNop()
	return &testHead{head, logs, config}
}

func (h *testHead) awaitLog(t *testing.T, fragment string) {
	t.Helper()
	for deadline := time.Now().Add(patience); h.logs.FilterMessageSnippet(fragment).Len() == 0; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("the head never logged %q, but %v", fragment, h.logs.All())
		}
	}
}

func (h *testHead) gather(tb testing.TB) []ranks.Rank {
	tb.Helper()
	await(tb, h.gathered)
	others, err := h.Gather()
	check(tb, err)
	return others
}

// timeOut returns the error of a Gather whose time is up.
func (h *testHead) timeOut() error {
	h.deadline = time.Now()
	_, err := h.Gather()
	return err
}

// fakeRank hands its calls to the test, which answers them.
type fakeRank struct {
	calls    chan openCall
	aborted  chan error
	closeErr error
}

func (r *fakeRank) Send(call *ranks.Call, done func(*ranks.Reply)) { r.calls <- openCall{call, done} }
func (r *fakeRank) Abort(cause error)                              { r.aborted <- cause }
func (r *fakeRank) Close() error                                   { return r.closeErr }

// testNode has joined, and serves fake ranks.
type testNode struct {
	*Member
	ranks   []*fakeRank
	serving chan struct{}
	ended   chan error
}

func join(tb testing.TB, config Config, number int) *testNode {
	tb.Helper()
	ctx, cancel := context.WithTimeout(tb.Context(), patience)
	defer cancel()
	member, err := Join(ctx, config, number)
	check(tb, err)
	n := &testNode{Member: member, serving: make(chan struct{}), ended: make(chan error, 1)}
	var own []ranks.Rank
	for range config.RanksPerNode {
		rank := &fakeRank{calls: make(chan openCall, 16), aborted: make(chan error, 1)}
		n.ranks = append(n.ranks, rank)
		own = append(own, rank)
	}
	go func() { n.ended <- member.Serve(own, func() { close(n.serving) }) }()
	tb.Cleanup(func() { member.Leave(io.EOF) })
	return n
}

func ask(rank ranks.Rank, call *ranks.Call) <-chan *ranks.Reply {
	replies := make(chan *ranks.Reply, 1)
	rank.Send(call, func(reply *ranks.Reply) { replies <- reply })
	return replies
}

// wantWorking passes one call and its reply.
func wantWorking(t *testing.T, remote ranks.Rank, fake *fakeRank) {
	t.Helper()
	replies := ask(remote, &ranks.Call{Method: ranks.Restored, Engine: 3})
	got := await(t, fake.calls)
	got.done(&ranks.Reply{Count: got.call.Engine + 1})
	if reply := await(t, replies); reply.Count != 4 {
		t.Fatalf("the reply is %+v, with the failure %v", reply, reply.Failure)
	}
}

// listenOnce gives the first connection to a free port to serve, and returns the address.
func listenOnce(tb testing.TB, serve func(net.Conn)) string {
	tb.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(tb, err)
	tb.Cleanup(func() { listener.Close() })
	go func() {
		if socket, err := listener.Accept(); err == nil {
			defer socket.Close()
			serve(socket)
		}
	}()
	return listener.Addr().String()
}

// cable stands for the network between one node and the head.
type cable struct {
	// While isUnplugged is set, bytes vanish. While isNoisy is set, they are damaged.
	isUnplugged, isNoisy atomic.Bool

	mu sync.Mutex
	// toNode and toHead have all that has passed.
	toNode, toHead bytes.Buffer
}

// throughCable returns a config for a node that reaches the head through a cable.
func throughCable(tb testing.TB, config Config) (Config, *cable) {
	c, headAddress := &cable{}, config.Address
	config.Address = listenOnce(tb, func(node net.Conn) {
		head, err := net.Dial("tcp", headAddress)
		if err != nil {
			return
		}
		defer head.Close()
		var directions sync.WaitGroup
		directions.Go(func() { c.carry(head, node, &c.toHead) })
		directions.Go(func() { c.carry(node, head, &c.toNode) })
		directions.Wait()
	})
	return config, c
}

func (c *cable) carry(to, from net.Conn, record *bytes.Buffer) {
	data := make([]byte, 64<<10)
	for {
		count, err := from.Read(data)
		switch {
		case err != nil && c.isUnplugged.Load():
			return
		case err != nil:
			to.Close()
			return
		case c.isUnplugged.Load():
			continue
		case c.isNoisy.Load():
			data[count-1] ^= 1
		}
		c.mu.Lock()
		record.Write(data[:count])
		c.mu.Unlock()
		_, _ = to.Write(data[:count]) // The other direction's read fails too.
	}
}

func (c *cable) bytesToNode() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.toNode.Len()
}
