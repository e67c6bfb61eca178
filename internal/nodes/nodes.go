// Package nodes carries a group's calls to its ranks on other machines. A node is one machine, and the head
// is node 0, which has the scheduler. The cards' own data never passes through here: that is NCCL's job.
//
// Each other node has one TCP connection to the head. It goes through three stages:
//  1. TLS, and in it both ends prove the secret (proof.go).
//  2. ZMTP, and in it the node's hello and the head's answer. They are JSON, which any release can read.
//  3. Calls and replies (link.go), until either end leaves or falls silent.
//
// Invariants:
//   - A peer that has not proved the secret learns nothing, changes nothing, and costs a bounded amount.
//   - A peer that has proved it is trusted, as the two processes of one machine trust each other.
//   - Nothing reconnects. A connection serves one group, and the next group is made of new processes.
//   - Every call gets exactly one reply, even if its node is lost.
//
// Both builds use package zmtp here, since libzmq's sockets cannot run inside TLS.
package nodes

import (
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"radish/internal/zmtp"
)

// Config is what each node is told.
type Config struct {
	// Address is the head's HOST:PORT.
	Address string
	Secret  []byte
	// Nodes counts the head too.
	Nodes, RanksPerNode int
	// Terms has, by name, all that the nodes must agree on.
	Terms map[string]string
	// Timeout bounds the wait for the others at a start.
	Timeout time.Duration
	Log     *zap.Logger
}

// retryPause comes between two attempts to listen or to connect.
const retryPause = 100 * time.Millisecond

// SilenceLimit returns how long a process may send nothing, not even a heartbeat, before it counts as lost.
// Heartbeats do not wait for a device, so this can be far shorter than a wait for a rank.
func SilenceLimit(timeout time.Duration) time.Duration { return min(timeout, 30*time.Second) }

// HeartbeatPeriod returns how often a process shows that it is alive.
func HeartbeatPeriod(timeout time.Duration) time.Duration { return SilenceLimit(timeout) / 6 }

// CheckAddress refuses what cannot be the head's address.
func CheckAddress(address string) error {
	endpoint, err := parseAddress(address)
	if err == nil && endpoint.AnyPort() {
		return fmt.Errorf("--dist-init-addr %q needs a port that the other nodes can know, such as 25000", address)
	}
	return err
}

func parseAddress(address string) (zmtp.Endpoint, error) {
	endpoint, err := zmtp.ParseEndpoint("tcp://" + address)
	if err != nil || strings.Contains(address, "/") {
		return endpoint, fmt.Errorf("--dist-init-addr must be the head's HOST:PORT, such as 192.168.100.10:25000, not %q", address)
	}
	return endpoint, nil
}

// hello is a node's first message.
type hello struct {
	Node  int
	Terms map[string]string
}

// answer is the head's. If it has no Refusal, the node is in the group.
type answer struct {
	Refusal string
	// MayRetry says that the node's place is taken, perhaps by a predecessor whose loss will soon be noticed.
	MayRetry bool
	// FeaturesOff is what the head's devices do without, as feature.Join writes it.
	FeaturesOff string
}

func sendJSON(conn *zmtp.Conn, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return conn.Send(text)
}

func receiveJSON(conn *zmtp.Conn, value any) error {
	frames, err := conn.Receive()
	if err != nil {
		return err
	}
	return json.Unmarshal(frames[0], value)
}

// differences says how a node's terms differ from the head's, or is empty.
func differences(node, head map[string]string) string {
	all := map[string]string{}
	maps.Copy(all, node)
	maps.Copy(all, head)
	var found []string
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if node[name] != head[name] {
			found = append(found, fmt.Sprintf("%s is %q there and %q on the head", name, node[name], head[name]))
		}
	}
	return strings.Join(found, ", ")
}

// hostOf leaves out the peer's port, which differs at each attempt.
func hostOf(socket net.Conn) string {
	host, _, _ := net.SplitHostPort(socket.RemoteAddr().String()) // A TCP address has both.
	return host
}
