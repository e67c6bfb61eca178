package worker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"go.uber.org/zap"

	"radish/internal/engine"
	"radish/internal/nodes"
)

// On a node other than the head, the child holds that machine's ranks and schedules nothing. It serves one
// group, and is then replaced: after a CUDA fault or an aborted communicator, only an exit frees the GPUs.
// Its status pipe stays open, and carries a nodeReport at each change and as a heartbeat.

const (
	// maxCrashesBeforeJoining is how many processes in a row may die before they have joined.
	maxCrashesBeforeJoining = 5
	rejoinPause             = 100 * time.Millisecond
	// firstReportTimeout lets a process start, however short --dist-timeout is.
	firstReportTimeout = time.Minute
)

type nodeReport struct {
	State engine.NodeState
	// Cause is set in the last report, and says why the process could not join or why its group has ended.
	Cause string
}

// serveAsNode is a variable so that tests need no GPU.
var serveAsNode = engine.ServeAsNode

// serveNode is the child's part. It returns after the last report.
func serveNode(options engine.Options, log *zap.Logger) {
	states := make(chan engine.NodeState)
	ended := make(chan error)
	go func() { ended <- serveAsNode(options, log, func(state engine.NodeState) { states <- state }) }()
	pipe := json.NewEncoder(os.NewFile(statusDescriptor, "status"))
	heartbeat := time.NewTicker(nodes.HeartbeatPeriod(options.JoinTimeout()))
	defer heartbeat.Stop()
	var report nodeReport
	for report.Cause == "" {
		select {
		case report.State = <-states:
		case cause := <-ended:
			report.Cause = cause.Error()
		case <-heartbeat.C:
		}
		_ = pipe.Encode(report) // It fails only if the parent is gone.
	}
}

// Node supervises the processes of a node other than the head, one after another.
type Node struct {
	Log *zap.Logger

	mu         sync.Mutex
	state      engine.NodeState
	isDraining bool
}

// IsServing reports whether the node is part of a group that has started.
func (n *Node) IsServing() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.state == engine.NodeServing
}

// Drain makes the current group the node's last.
func (n *Node) Drain() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.isDraining = true
}

// IsDraining reports whether Drain has been called.
func (n *Node) IsDraining() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.isDraining
}

func (n *Node) setState(state engine.NodeState) {
	n.mu.Lock()
	isNew := state != n.state
	n.state = state
	n.mu.Unlock()
	if isNew && state == engine.NodeServing {
		n.Log.Info("The group is serving.")
	}
}

// Run joins one group after another. It returns nil once the context or a drain has ended, and an error
// if the node cannot join. A node that has joined once waits for the head's return without limit.
func (n *Node) Run(ctx context.Context, options Options) error {
	crashes := 0
	for {
		last, cause := n.runProcess(ctx, options)
		switch {
		case ctx.Err() != nil || n.IsDraining():
			return nil
		case last.State != engine.NodeWaiting:
			options.Engine.Nodes.IsRejoining = true
			crashes = 0
		case last.Cause != "":
			return cause
		default:
			crashes++
		}
		if crashes == maxCrashesBeforeJoining {
			return fmt.Errorf("%d processes in a row ended before they joined the head; the last failure: %w", crashes, cause)
		}
		n.Log.Error(cause.Error())
		n.Log.Warn("Restarting this node's ranks.")
		time.Sleep(rejoinPause)
	}
}

// runProcess follows one process, and stops it. It returns its last report, and why it ended.
func (n *Node) runProcess(ctx context.Context, options Options) (last nodeReport, cause error) {
	var pipe *os.File
	p, err := spawn(options, func(_ *process, status *os.File) { pipe = status })
	if pipe != nil {
		defer pipe.Close()
	}
	if err != nil {
		return last, err
	}
	n.Log.Info("Started the scheduler process.", zap.Int("pid", p.pid()))
	defer context.AfterFunc(ctx, p.Stop)()

	silenceLimit := firstReportTimeout
	for reports := json.NewDecoder(pipe); last.Cause == ""; {
		n.setState(last.State)
		err = cmp.Or(pipe.SetReadDeadline(time.Now().Add(silenceLimit)), reports.Decode(&last))
		if err != nil {
			break
		}
		silenceLimit = nodes.SilenceLimit(options.Engine.JoinTimeout())
	}
	n.setState(engine.NodeWaiting)
	p.Stop()
	switch {
	case last.Cause != "":
		return last, errors.New(last.Cause)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return last, fmt.Errorf("the process of this node's ranks (pid=%d) was silent for %v, and was killed", p.pid(), silenceLimit)
	}
	_, cause = p.exitError()
	return last, cause
}
