package nodes

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"radish/internal/compute/ranks"
	"radish/internal/zmtp"
)

// Member is a node other than the head, which has its place in the group.
type Member struct {
	// FeaturesOff is what the head's devices do without, as feature.Join writes it.
	FeaturesOff string
	link        *link
}

// refusal is the head's reason for not admitting this node.
type refusal struct {
	error
	mayRetry bool
}

// Join connects to the head as the node of that number. It tries until the context ends or the head refuses
// it for good. Its error words the context's end as that of --dist-timeout.
func Join(ctx context.Context, config Config, node int) (*Member, error) {
	endpoint, err := parseAddress(config.Address)
	if err != nil {
		return nil, err
	}
	var last error
	for {
		member, err := tryToJoin(ctx, config, endpoint, node)
		if err == nil {
			return member, nil
		}
		refused, isRefusal := errors.AsType[refusal](err)
		if isRefusal && !refused.mayRetry {
			return nil, err
		}
		if isRefusal && (last == nil || last.Error() != err.Error()) {
			config.Log.Warn(fmt.Sprintf("Still trying to join, though %v.", err))
		}
		// An attempt that was cut short says less than the one before it.
		if last == nil || !isOver(ctx) {
			last = err
		}
		select {
		case <-time.After(retryPause):
		case <-ctx.Done():
			return nil, fmt.Errorf("cannot join the head at %s within --dist-timeout (%v): %w; check that node 0 runs, and each node's --dist-init-addr and --node-rank",
				config.Address, config.Timeout, last)
		}
	}
}

// isOver also sees a deadline that a dial has noticed before the context has.
func isOver(ctx context.Context) bool {
	deadline, hasDeadline := ctx.Deadline()
	return ctx.Err() != nil || hasDeadline && !time.Now().Before(deadline)
}

func tryToJoin(ctx context.Context, config Config, endpoint zmtp.Endpoint, node int) (*Member, error) {
	socket, err := endpoint.Dial(ctx)
	if err != nil {
		return nil, err
	}
	cancelClose := context.AfterFunc(ctx, func() { socket.Close() })
	member, err := greet(socket, config, node)
	if !cancelClose() {
		err = errors.New("it accepted the connection, but did not answer")
	}
	if err != nil {
		socket.Close()
		return nil, err
	}
	go member.link.write()
	return member, nil
}

func greet(socket net.Conn, config Config, node int) (*Member, error) {
	name := fmt.Sprintf("the head (%s)", config.Address)
	conn, err := proveAsNode(socket, config)
	if errors.Is(err, errWrongSecret) {
		return nil, refusal{error: fmt.Errorf("%s has another secret than this node; give both the same %s or --dist-secret-file", name, SecretVariable)}
	}
	if err != nil {
		return nil, fmt.Errorf("it does not answer as a head does: %w", err)
	}
	if err := sendJSON(conn, hello{Node: node, Terms: config.Terms}); err != nil {
		return nil, err
	}
	var verdict answer
	if err := receiveJSON(conn, &verdict); err != nil {
		return nil, err
	}
	if verdict.Refusal != "" {
		return nil, refusal{fmt.Errorf("%s refuses this node: %s", name, verdict.Refusal), verdict.MayRetry}
	}
	return &Member{FeaturesOff: verdict.FeaturesOff, link: newLink(name, socket, conn, config.Timeout)}, nil
}

// Serve passes the head's calls to this node's ranks, and calls onServing when the whole group has started.
// It returns why the group has ended. It has then aborted the ranks that the head did not close. It does not
// close those: a device that has failed may hang, and the process's exit frees it.
func (m *Member) Serve(own []ranks.Rank, onServing func()) error {
	// An entry is nil once the head has closed that rank.
	own = slices.Clone(own)
	cause := m.passCalls(own, onServing)
	for _, rank := range own {
		if rank != nil {
			rank.Abort(cause)
		}
	}
	<-m.link.closed
	return cause
}

func (m *Member) passCalls(own []ranks.Rank, onServing func()) error {
	var call *ranks.Call
	for {
		got, err := m.link.receive()
		if err != nil {
			return err
		}
		id := got.ID
		reply := func(reply *ranks.Reply) { m.link.send(&message{Kind: replyKind, ID: id, Reply: reply}) }
		switch {
		case got.Kind == servingKind:
			onServing()
		case got.Rank < 0 || got.Rank >= len(own) || own[got.Rank] == nil:
			return m.link.reject(got)
		case got.Kind == callKind && got.Call != nil:
			call = got.unpack()
			own[got.Rank].Send(call, reply)
		case got.Kind == repeatedCallKind && call != nil:
			own[got.Rank].Send(call, reply)
		case got.Kind == closeRankKind:
			rank := own[got.Rank]
			own[got.Rank] = nil
			go func() { reply(&ranks.Reply{Failure: ranks.FailureOf(rank.Close())}) }()
		default:
			return m.link.reject(got)
		}
	}
}

// Leave tells the head why this node cannot serve. It takes the place of Serve.
func (m *Member) Leave(cause error) {
	m.link.stopReading()
	_ = m.link.end(cause) // Nothing else has ended it.
	<-m.link.closed
}
