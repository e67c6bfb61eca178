package nodes

import (
	"maps"
	"slices"
	"sync"

	"radish/internal/compute/ranks"
)

// remoteNode is another node, as the head sees it. Its mutex is taken before the link's.
type remoteNode struct {
	link *link
	// ended is closed once the link has ended, and all calls that were open have their failure.
	ended chan struct{}

	mu     sync.Mutex
	lastID uint64
	open   map[uint64]openCall
	// failure answers every call once the link has ended.
	failure *ranks.Failure
}

type openCall struct {
	// call is nil for closing a rank.
	call *ranks.Call
	done func(*ranks.Reply)
}

func newRemoteNode(l *link) *remoteNode {
	return &remoteNode{link: l, ended: make(chan struct{}), open: map[uint64]openCall{}}
}

// send passes a call to one of the node's ranks, or with no call closes that rank.
func (n *remoteNode) send(rank int, call *ranks.Call, done func(*ranks.Reply)) {
	n.mu.Lock()
	if n.failure != nil {
		n.mu.Unlock()
		<-n.ended // Earlier calls are answered first.
		done(&ranks.Reply{Failure: n.failure})
		return
	}
	defer n.mu.Unlock()
	m := &message{Kind: callKind, ID: n.lastID + 1, Rank: rank}
	switch call {
	case nil:
		m.Kind = closeRankKind
	case n.open[n.lastID].call: // It cannot have changed, since it has not been answered.
		m.Kind = repeatedCallKind
	default:
		m.pack(call)
	}
	n.lastID = m.ID
	n.open[m.ID] = openCall{call, done}
	n.link.send(m)
}

// deliverReplies runs until the link ends, and returns the cause.
func (n *remoteNode) deliverReplies() error {
	for {
		m, err := n.link.receive()
		if err != nil {
			return err
		}
		n.mu.Lock()
		answered, isOpen := n.open[m.ID]
		isReply := isOpen && m.Kind == replyKind && m.Reply != nil
		if isReply {
			delete(n.open, m.ID)
		}
		n.mu.Unlock()
		if !isReply {
			return n.link.reject(m)
		}
		answered.done(m.Reply)
	}
}

// fail answers all open and later calls. It is called once, after deliverReplies.
func (n *remoteNode) fail(cause error) {
	n.mu.Lock()
	n.failure = ranks.FailureOf(cause)
	n.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(n.open)) {
		n.open[id].done(&ranks.Reply{Failure: n.failure})
	}
	close(n.ended)
}

// remoteRank is a ranks.Rank on another node.
type remoteRank struct {
	node  *remoteNode
	index int
}

func (r remoteRank) Send(call *ranks.Call, done func(*ranks.Reply)) { r.node.send(r.index, call, done) }

// Abort ends the link. The node then aborts all its ranks, and the head waits for none of them.
func (r remoteRank) Abort(cause error) { _ = r.node.link.end(cause) }

func (r remoteRank) Close() error {
	closed := make(chan error, 1)
	r.node.send(r.index, nil, func(reply *ranks.Reply) { closed <- reply.Failure.Err() })
	return <-closed
}
