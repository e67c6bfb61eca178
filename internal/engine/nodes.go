package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"go.uber.org/zap"

	"radish/internal/compute"
	"radish/internal/compute/feature"
	"radish/internal/compute/program"
	"radish/internal/compute/ranks"
	"radish/internal/model/checkpoint"
	"radish/internal/nodes"
	"radish/kernels"
)

// Nodes is the operator's choice of how many machines the ranks are on. Its zero value is one.
// Node i has the i-th of Count equal ranges of ranks.
type Nodes struct {
	// Rank is this machine's number. Node 0 is the head.
	Count, Rank int
	// Address is the head's HOST:PORT.
	Address string
	// SecretFile is as in nodes.ReadSecret. The secret itself is in no options.
	SecretFile string
	// IsRejoining makes a node wait for the head without limit. Its supervisor sets it.
	IsRejoining bool
}

// CheckNodes checks the options that only make sense together. Its errors name the flags.
func (o Options) CheckNodes() error {
	count, size := max(1, o.Nodes.Count), o.Parallelism.Size()
	switch {
	case o.Nodes.Rank < 0 || o.Nodes.Rank >= count:
		return fmt.Errorf("--node-rank %d is out of range: with --nnodes %d, give a number from 0 to %d", o.Nodes.Rank, count, count-1)
	case count == 1:
		return nil
	case size.Ranks%count != 0:
		return fmt.Errorf("--nnodes %d does not divide --tp-size %d, which counts the GPUs of all nodes; give --tp-size a multiple of %d", count, size.Ranks, count)
	case o.Device == "cpu":
		return errors.New("--nnodes above 1 conflicts with --device cpu: NCCL carries the data between machines, and needs GPUs")
	case o.Nodes.Address == "":
		return errors.New("--nnodes above 1 needs --dist-init-addr: give every node the HOST:PORT on which node 0 is to listen")
	}
	if err := nodes.CheckAddress(o.Nodes.Address); err != nil {
		return err
	}
	_, err := nodes.ReadSecret(o.Nodes.SecretFile)
	return err
}

// JoinTimeout returns how long a start may wait for other machines. It is zero if there are none.
func (o Options) JoinTimeout() time.Duration {
	if o.Nodes.Count <= 1 {
		return 0
	}
	return o.Parallelism.timeout()
}

// nodeConfig hashes the weights, unless their digests are remembered.
func (s *starter) nodeConfig() (config nodes.Config, err error) {
	o := s.options
	config = nodes.Config{
		Address: o.Nodes.Address, Nodes: o.Nodes.Count, RanksPerNode: o.Parallelism.Ranks / o.Nodes.Count,
		Timeout: o.JoinTimeout(), Log: s.log,
	}
	config.Secret, err = nodes.ReadSecret(o.Nodes.SecretFile)
	if err != nil {
		return config, err
	}
	config.Terms, err = s.terms()
	if err == nil {
		s.phases.done("hash the weights")
	}
	return config, err
}

// openOwnRanks opens this node's GPUs. A driver that hangs there would keep the other nodes waiting, since
// this one's heartbeats go on. What it leaves behind is freed by the process's exit.
func (s *starter) openOwnRanks(dtype kernels.DType) ([]*ranks.Local, error) {
	options := s.options
	options.Device = "cuda"
	count := options.Parallelism.Ranks / options.Nodes.Count
	var locals []*ranks.Local
	opened := make(chan error, 1)
	go func() {
		var err error
		locals, _, err = openLocalRanks(options, dtype, machineRanks{first: options.Nodes.Rank * count, count: count, program: s.programNamed})
		opened <- err
	}()
	select {
	case err := <-opened:
		return locals, err
	case <-time.After(options.JoinTimeout()):
		return nil, fmt.Errorf("the GPUs of node %d did not open within --dist-timeout (%v); look for Xid in its dmesg", options.Nodes.Rank, options.JoinTimeout())
	}
}

func asRanks(locals []*ranks.Local) (all []ranks.Rank) {
	for _, local := range locals {
		all = append(all, local)
	}
	return all
}

// openAsHead is OpenRanks for a group that is on several machines.
func (s *starter) openAsHead(dtype kernels.DType) (*ranks.Group, error) {
	locals, err := s.openOwnRanks(dtype)
	if err != nil {
		return nil, err
	}
	remotes, err := s.gatherNodes(locals[0].Features())
	if err != nil {
		for _, local := range locals {
			_ = local.Close() // The first error is the one that explains.
		}
		return nil, s.leaveNodes(err)
	}
	others := slices.Concat(asRanks(locals[1:]), remotes)
	group, err := ranks.NewGroup(locals[0], others, s.options.Parallelism.Size().ExpertRanks, s.options.JoinTimeout())
	if err != nil {
		return nil, s.leaveNodes(err)
	}
	s.Lost = s.head.Lost()
	return group, nil
}

// gatherNodes waits for the other nodes. features are those of rank 0, and may be nil.
func (s *starter) gatherNodes(features *feature.Set) ([]ranks.Rank, error) {
	config, err := s.nodeConfig()
	if err != nil {
		return nil, err
	}
	off := feature.Split(s.options.FeaturesOff)
	if features != nil {
		remembered, _ := features.Record().Read() // RememberedFaults reports a damaged file.
		off = append(off, feature.Names(remembered)...)
	}
	s.head, err = nodes.Listen(config, feature.Join(off))
	if err != nil {
		return nil, err
	}
	s.log.Info(fmt.Sprintf("Waiting up to %v for the other nodes at %s.", config.Timeout, s.head.Address()))
	remotes, err := s.head.Gather()
	if err == nil {
		s.phases.done("wait for the other nodes")
	}
	return remotes, err
}

// leaveNodes tells the other nodes, if there are any, why the start has failed. It returns the error to report.
// That is the loss of a node if there was one: what a card made of it is no fault of the card's features.
func (s *starter) leaveNodes(failure error) error {
	if s.head == nil {
		return failure
	}
	failure = cmp.Or(s.head.Loss(), failure)
	if s.group != nil {
		s.group.Abort(failure)
	}
	s.head.Close(failure)
	if vanished := s.head.Vanished(); vanished != nil && errors.Is(failure, compute.ErrFault) {
		return fmt.Errorf("%w: %s", vanished, failure.Error())
	}
	return failure
}

// errStopped is what the other nodes hear from a head that closes in good order.
var errStopped = errors.New("it was stopped")

// programNamed returns a whole program for a rank to divide.
func (s *starter) programNamed(name string) (*program.Program, error) {
	switch {
	case name == targetProgram:
		return s.built.Program, nil
	case name == draftProgram && s.drafter.Model != nil:
		return s.drafter.Program, nil
	}
	return nil, fmt.Errorf("this node has no program %q", name)
}

// NodeState is how far a node other than the head has come.
type NodeState int

// The states, in order.
const (
	// NodeWaiting has no place in a group yet.
	NodeWaiting NodeState = iota
	// NodeJoined has its ranks open, while the head starts the model.
	NodeJoined
	// NodeServing is part of a group that has started.
	NodeServing
)

// ServeAsNode lends this machine's GPUs to the head, and tells watch of each new state. It returns why it
// could not join, or why the group has ended. The process must then exit, which is what frees the GPUs.
func ServeAsNode(options Options, log *zap.Logger, watch func(NodeState)) error {
	s := &starter{options: options, log: log, phases: phases{log, time.Now()}, watch: func(Status) {}}
	defer s.closeFiles()
	if err := s.build(); err != nil {
		return err
	}
	config, err := s.nodeConfig()
	if err != nil {
		return err
	}
	if err := s.buildDraftModel(false); err != nil {
		return err
	}
	if err := s.readWeights(s.tieHeads); err != nil {
		return err
	}
	member, err := s.joinHead(config)
	if err != nil {
		return err
	}
	s.options.FeaturesOff = member.FeaturesOff
	locals, err := s.openOwnRanks(options.ChooseDType(s.config, s.built.Stored))
	if err != nil {
		member.Leave(err)
		return err
	}
	first := options.Nodes.Rank * len(locals)
	log.Info(fmt.Sprintf("Joined the head as node %d, with ranks %d to %d.", options.Nodes.Rank, first, first+len(locals)-1))
	watch(NodeJoined)
	return member.Serve(s.dropPagesAfterLoads(locals), func() {
		debug.FreeOSMemory()
		watch(NodeServing)
	})
}

func (s *starter) joinHead(config nodes.Config) (*nodes.Member, error) {
	ctx := context.Background()
	if !s.options.Nodes.IsRejoining {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, config.Timeout)
		defer cancel()
	}
	s.log.Info(fmt.Sprintf("Waiting for the head at %s.", config.Address))
	return nodes.Join(ctx, config, s.options.Nodes.Rank)
}

// dropPagesAfterLoads does for a node's ranks what loader does for the head's.
func (s *starter) dropPagesAfterLoads(locals []*ranks.Local) []ranks.Rank {
	own := asRanks(locals)
	replies := make(chan *ranks.Reply, 1)
	own[0].Send(&ranks.Call{Method: ranks.Info}, func(reply *ranks.Reply) { replies <- reply })
	if !(<-replies).Info.SharesHostMemory {
		return own
	}
	drop := func() {
		for _, files := range []*checkpoint.Checkpoint{s.files, s.drafter.files} {
			if files != nil {
				files.DropCachedPages()
			}
		}
	}
	drop()
	for i, rank := range own {
		own[i] = afterEachLoad{rank, drop}
	}
	return own
}

type afterEachLoad struct {
	ranks.Rank
	then func()
}

func (r afterEachLoad) Send(call *ranks.Call, done func(*ranks.Reply)) {
	r.Rank.Send(call, func(reply *ranks.Reply) {
		if call.Method == ranks.Load {
			r.then()
		}
		done(reply)
	})
}
