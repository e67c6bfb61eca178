package nodes

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"radish/internal/compute/ranks"
	"radish/internal/zmtp"
)

const (
	// acceptPause keeps a flood of connections from taking the scheduler's processors. With proofTimeout it
	// also keeps silent strangers from holding all the connections that zmtp.Serve allows.
	acceptPause = 25 * time.Millisecond
	// busyPortTimeout gives the scheduler of a head that was just killed the time to exit.
	busyPortTimeout = 2 * time.Second
)

// Head admits the other nodes. It listens until it is closed, so that one which comes later is told why
// there is no place for it. No refusal ends the head's wait: the right node may yet come.
type Head struct {
	config      Config
	featuresOff string
	keys        *tls.Config
	address     string
	deadline    time.Time

	stopServing context.CancelFunc
	serving     sync.WaitGroup
	// gathered is closed once every place is taken. The places are then final.
	gathered chan struct{}
	lost     chan error

	mu sync.Mutex
	// places has an entry for each node from 1 on, which is nil while that node is missing.
	places     []*remoteNode
	isGathered bool
	isClosed   bool
	// lastProblem is why the latest node was refused, or left too early.
	lastProblem string
	loss        error
}

// Listen starts to admit nodes, and tells each to do without the features that the head does without.
func Listen(config Config, featuresOff string) (*Head, error) {
	h := &Head{
		config: config, featuresOff: featuresOff, deadline: time.Now().Add(config.Timeout),
		gathered: make(chan struct{}), lost: make(chan error, 1), places: make([]*remoteNode, config.Nodes-1),
	}
	var err error
	h.keys, err = newHeadTLS()
	if err != nil {
		return nil, fmt.Errorf("cannot make a key for the other nodes' connections: %w", err)
	}
	listener, err := h.listen()
	if err != nil {
		return nil, err
	}
	h.address = listener.Addr().String()
	ctx, cancel := context.WithCancel(context.Background())
	h.stopServing = cancel
	h.serving.Go(func() { zmtp.Serve(ctx, pacedListener{listener}, h.serve) })
	return h, nil
}

func (h *Head) listen() (net.Listener, error) {
	endpoint, err := parseAddress(h.config.Address)
	if err != nil {
		return nil, err
	}
	began := time.Now()
	for {
		listener, err := endpoint.Listen()
		if err == nil {
			return listener, nil
		}
		// A new pod's name may take a while to resolve.
		_, isUnknownName := errors.AsType[*net.DNSError](err)
		if time.Now().After(h.deadline) || !isUnknownName && time.Since(began) > busyPortTimeout {
			return nil, fmt.Errorf("cannot listen for the other nodes: %w; --dist-init-addr must be a free port on the machine that has --node-rank 0, and only one may have that", err)
		}
		time.Sleep(retryPause)
	}
}

type pacedListener struct{ net.Listener }

func (l pacedListener) Accept() (net.Conn, error) {
	time.Sleep(acceptPause)
	return l.Listener.Accept()
}

// Address returns where the head listens.
func (h *Head) Address() string { return h.address }

// serve is the whole life of one connection.
func (h *Head) serve(socket net.Conn) {
	host := hostOf(socket)
	conn, err := proveAsHead(socket, h.keys, h.config)
	var greeting hello
	if err == nil {
		err = receiveJSON(conn, &greeting)
	}
	if errors.Is(err, errWrongSecret) {
		h.report(fmt.Sprintf("a node at %s has another secret than the head", host))
		return
	}
	if err != nil {
		h.config.Log.Debug(fmt.Sprintf("Closed a connection from %s to --dist-init-addr: %v", host, err))
		return
	}

	node := newRemoteNode(newLink(fmt.Sprintf("node %d (%s)", greeting.Node, host), socket, conn, h.config.Timeout))
	verdict := h.admit(greeting, node)
	if verdict.Refusal != "" {
		h.report(verdict.Refusal)
	}
	_ = sendJSON(conn, verdict) // If this fails, so does the first receive.
	if verdict.Refusal != "" {
		return
	}
	go node.link.write()
	cause := node.deliverReplies()
	h.remove(greeting.Node, cause)
	node.fail(cause)
	<-node.link.closed
}

// admit gives a node its place, or says why not.
func (h *Head) admit(greeting hello, node *remoteNode) answer {
	name := node.link.peer
	if found := differences(greeting.Terms, h.config.Terms); found != "" {
		return answer{Refusal: fmt.Sprintf("%s disagrees with the head: %s", name, found)}
	}
	if greeting.Node < 1 || greeting.Node >= h.config.Nodes {
		return answer{Refusal: fmt.Sprintf("%s needs a --node-rank from 1 to %d", name, h.config.Nodes-1)}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.isClosed {
		return answer{Refusal: name + " came while the head was leaving", MayRetry: true}
	}
	if holder := h.places[greeting.Node-1]; holder != nil {
		return answer{Refusal: fmt.Sprintf("%s repeats the --node-rank of %s, which has already joined", name, holder.link.peer), MayRetry: true}
	}
	h.places[greeting.Node-1] = node
	h.config.Log.Info(fmt.Sprintf("The group is joined by %s.", name))
	if !slices.Contains(h.places, nil) {
		h.isGathered = true
		close(h.gathered)
	}
	return answer{FeaturesOff: h.featuresOff}
}

// remove frees the place of a node whose link has ended. Once the group is whole, it reports the loss instead.
func (h *Head) remove(node int, cause error) {
	_, isLoss := errors.AsType[lossError](cause)
	h.mu.Lock()
	isGathered := h.isGathered
	if !isGathered {
		h.places[node-1] = nil
	} else if isLoss && h.loss == nil {
		h.loss = cause
		h.lost <- cause
	}
	h.mu.Unlock()
	if isLoss && !isGathered {
		h.report(cause.Error())
	}
}

// report logs a problem, unless it is the same as the last: a node may try again and again.
func (h *Head) report(problem string) {
	h.mu.Lock()
	isNew := problem != h.lastProblem
	h.lastProblem = problem
	h.mu.Unlock()
	if isNew {
		h.config.Log.Warn("A node is not in the group: " + problem + ".")
	}
}

// Gather waits for all nodes, and returns their ranks in order. The time-out counts from Listen.
func (h *Head) Gather() ([]ranks.Rank, error) {
	select {
	case <-h.gathered:
	case <-time.After(time.Until(h.deadline)):
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	var (
		others  []ranks.Rank
		missing []string
	)
	for i, node := range h.places {
		if node == nil {
			missing = append(missing, "node "+strconv.Itoa(i+1))
		}
		for index := range h.config.RanksPerNode {
			others = append(others, remoteRank{node, index})
		}
	}
	if len(missing) == 0 {
		return others, nil
	}
	hint := "start every node with that --dist-init-addr, and check that they can reach it"
	if h.lastProblem != "" {
		hint = h.lastProblem
	}
	return nil, fmt.Errorf("%s did not join at %s within --dist-timeout (%v): %s", strings.Join(missing, " and "), h.address, h.config.Timeout, hint)
}

// Lost delivers, once, why a node of the whole group is gone. A call would fail too, but an idle head makes none.
func (h *Head) Lost() <-chan error { return h.lost }

// Loss returns what Lost delivers, or nil if no node is lost.
func (h *Head) Loss() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.loss
}

// AnnounceServing tells the nodes that the group has started. It is called after Gather.
func (h *Head) AnnounceServing() {
	for _, node := range h.places {
		node.link.send(&message{Kind: servingKind})
	}
}

// Close tells the nodes why the head leaves, and stops listening. It may be called again.
func (h *Head) Close(cause error) {
	h.mu.Lock()
	h.isClosed = true
	present := slices.DeleteFunc(slices.Clone(h.places), func(node *remoteNode) bool { return node == nil })
	h.mu.Unlock()
	for _, node := range present {
		_ = node.link.end(cause) // It may have ended already.
	}
	for _, node := range present {
		<-node.link.closed
	}
	h.stopServing()
	h.serving.Wait()
}

// Vanished names a node that did not answer the head's goodbye, or returns nil. It is called after Close.
// Loss misses such a node if a card noticed its absence first, and made the head leave.
func (h *Head) Vanished() error {
	for _, node := range h.places {
		if node != nil && !node.link.heardGoodbye {
			return fmt.Errorf("%s no longer answers", node.link.peer)
		}
	}
	return nil
}
