// Package worker is the scheduler process: how the front process starts and stops it, and what it runs.
//
// The child is the same binary. It reads its orders from its standard input, so that nothing of the
// server's configuration is on its command line, and that pipe then stays open as its lifeline:
// when it closes, because the parent wishes it or has died, the child exits. No signal that asks
// the server to stop affects the child, since a drain needs it to the end.
//
// Until it is ready, the child writes each change of its engine.Status to a pipe of its own. Unlike a
// message on the sockets, that is never lost in a crash.
package worker

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"go.uber.org/zap"

	"radish/internal/disktier"
	"radish/internal/engine"
	"radish/internal/kvevents"
	"radish/internal/logging"
	"radish/internal/transport"
	"radish/internal/wire"
	"radish/radix"
	"radish/scheduler"
)

// Command is the hidden subcommand that must lead to Main.
const Command = "scheduler-process"

// exitGrace is how long the child may take over its last step once the lifeline has closed.
const exitGrace = 500 * time.Millisecond

// statusDescriptor is the status pipe in the child: the first descriptor after standard error.
const statusDescriptor = 3

// Options are all that the scheduler process is told. They are plain data, and hold no key.
type Options struct {
	Engine    engine.Options
	Scheduler scheduler.Options
	// Disk has been prepared, if it is enabled.
	Disk disktier.Options
	// Policy names the eviction policy, "lru" by default, and PolicyConfig is its JSON.
	Policy, PolicyConfig string
	Log                  logging.Options
	// ReportTreeChanges adds to each update what KV events are made from.
	ReportTreeChanges bool
}

// Validate finds the mistakes that need no model to find.
func (o *Options) Validate() error {
	if _, err := o.newPolicy(); err != nil {
		return fmt.Errorf("check --radix-eviction-policy and its -config: %w", err)
	}
	return cmp.Or(o.Scheduler.Check(), o.Engine.Validate())
}

func (o *Options) newPolicy() (radix.Policy, error) {
	return radix.NewPolicy(cmp.Or(o.Policy, "lru"), []byte(o.PolicyConfig))
}

// orders is what the parent writes to the child's standard input.
type orders struct {
	Options
	// Sockets is the folder to dial.
	Sockets string
}

// Opener loads a model: it fills in the config's Info, Model and Host, and the Identity and Memory of its Disk, and returns what frees them.
// It tells watch how the start goes.
type Opener func(options engine.Options, config *scheduler.Config, watch func(engine.Status)) (release func(), err error)

// OpenEngine is the Opener of real models.
func OpenEngine(options engine.Options, config *scheduler.Config, watch func(engine.Status)) (release func(), err error) {
	opened, err := engine.OpenWatched(options, config.Log, watch)
	if err != nil {
		return nil, err
	}
	config.Info, config.Model, config.Host = opened.Info, opened.Model, opened.Host
	config.Drafter = opened.Drafter
	if config.Disk != nil {
		config.Disk.Identity, config.Disk.Memory = opened.Identity, opened.Memory
	}
	config.Failed = opened.Lost
	config.NGram = options.Speculation.Algorithm == engine.NGram
	return func() { _ = opened.Close() }, nil // The process is about to exit.
}

// Main is the whole life of the scheduler process. It returns only if it has no parent to talk to.
func Main(open Opener) error {
	signal.Ignore(syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGPIPE)
	runtime.LockOSThread()

	var given orders
	if err := json.NewDecoder(os.Stdin).Decode(&given); err != nil {
		return fmt.Errorf("%s is started by radish serve, which sends it its options: %w", Command, err)
	}
	log, err := logging.New(given.Log, os.Stderr)
	if err != nil {
		return err
	}
	port, err := transport.Dial(given.Sockets)
	if err != nil {
		return err
	}

	var ready atomic.Bool
	orphaned := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		port.Close()
		os.RemoveAll(given.Sockets) // A parent that was killed could not.
		close(orphaned)
		if ready.Load() {
			time.Sleep(exitGrace)
		}
		os.Exit(1)
	}()

	status := 0
	if given.Engine.Nodes.Rank > 0 {
		serveNode(given.Engine, log)
		status = 1
	} else if err := serve(given.Options, open, port, log, func() {
		ready.Store(true)
		// The model has sized its threads by now. Kernels do not yield, so the step loop and the
		// sockets' goroutines need processors beyond those.
		runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), given.Engine.Threads) + 2)
	}); err != nil {
		status = 1
	}
	// The parent closes the lifeline when it has read the last update, which is thus never lost.
	<-orphaned
	os.Exit(status)
	return nil
}

// serve loads a model, calls loaded, and schedules until the port closes. A failure is also sent
// through the port.
func serve(options Options, open Opener, port scheduler.Port, log *zap.Logger, loaded func()) error {
	config := scheduler.Config{Options: options.Scheduler, Log: log}
	fail := func(err error) error {
		_ = port.Send(&wire.Update{Fatal: logging.OneLine(err.Error())}) // If the port is closed, nobody is left to tell.
		return err
	}
	if _, err := options.newPolicy(); err != nil {
		return fail(err)
	}
	config.NewPolicy = func() radix.Policy {
		policy, err := options.newPolicy()
		if err != nil {
			panic(fmt.Errorf("the eviction policy %q was made once, and then failed: %w", options.Policy, err))
		}
		return policy
	}
	if options.Disk.Enabled {
		options.Engine.DiskTier = true
		options.Engine.DigestDir = options.Disk.DigestDir()
		config.Disk = &disktier.Config{Options: options.Disk}
	}
	statusPipe := os.NewFile(statusDescriptor, "status")
	release, err := open(options.Engine, &config, func(status engine.Status) {
		_ = json.NewEncoder(statusPipe).Encode(status) // It fails only if the parent is gone.
	})
	statusPipe.Close()
	if err != nil {
		return fail(err)
	}
	if options.ReportTreeChanges {
		recorder := kvevents.NewRecorder()
		config.Listeners, port = append(config.Listeners, recorder), recorder.Attach(port)
	}
	s, err := scheduler.New(config)
	if err != nil {
		release()
		return fail(err)
	}
	loaded()
	if err := port.Send(&wire.Update{Ready: &config.Info, Stats: wire.Stats{FreeTokens: config.Info.PoolTokens}}); err != nil {
		return err
	}
	// A device that has failed is not released: that could hang, and the exit frees it anyway.
	if err := s.Serve(port); err != nil {
		return fail(err)
	}
	release()
	return nil
}
