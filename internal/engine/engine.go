// Package engine takes a model's folder to a step.Model that is ready to serve: it opens a device,
// checks its kernels, divides its memory, loads the weights and warms up.
//
// Whatever can be refused from the config and the files' headers is refused before any weight is read.
package engine

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"radish/internal/compute"
	"radish/internal/model"
	"radish/internal/model/checkpoint"
	"radish/internal/nodes"
	"radish/internal/step"
	"radish/internal/wire"
)

// Engine is a loaded model. The goroutine that opened it, locked to its thread, uses and closes it.
type Engine struct {
	Info  wire.Info
	Model step.Model
	Host  step.HostTier
	// Memory is that of Host.
	Memory step.HostMemory
	// Identity lists all that decides the bytes in the slots. It is set only if Options.DigestDir is.
	Identity []string
	// Drafter is set if a model drafts.
	Drafter step.Drafter
	// Lost delivers why another machine is gone. It is nil if there are none.
	Lost <-chan error

	// head is nil if there are no other machines.
	head    *nodes.Head
	device  compute.Device
	running compute.Engine
	async   *step.AsyncModel
}

// Open loads the model in options.Dir. Each error is one line, with the remedy.
func Open(options Options, log *zap.Logger) (*Engine, error) {
	return OpenWatched(options, log, func(Status) {})
}

// OpenWatched is Open that reports each change of its Status.
func OpenWatched(options Options, log *zap.Logger, watch func(Status)) (*Engine, error) {
	if log == nil {
		log = zap.NewNop()
	}
	s := &starter{options: options, log: log, phases: phases{log, time.Now()}, watch: watch, identity: newIdentity(options)}
	defer s.closeFiles()
	if err := s.build(); err != nil {
		return nil, err
	}
	s.identity.addModel("target", options.Dir, s.files)
	if err := s.openDevice(); err != nil {
		return nil, err
	}
	if err := s.start(); err != nil {
		err = s.explain(s.leaveNodes(err))
		s.Close()
		return nil, err
	}
	if s.head != nil {
		s.head.AnnounceServing()
	}
	return new(s.Engine), nil
}

// build checks the options, and makes the target's program from its config and its files' headers.
func (s *starter) build() (err error) {
	options := s.options
	if err := cmp.Or(options.Validate(), options.CheckNodes()); err != nil {
		return err
	}
	s.config, err = options.LoadConfig(options.Dir)
	if err != nil {
		return err
	}
	if _, err := options.contextTokens(s.config.ContextTokens); err != nil {
		return err
	}
	var weights model.Weights
	if options.LoadFormat == "dummy" {
		weights = model.Dummy(options.ChooseDType(s.config, ""))
	} else {
		s.files, err = checkpoint.Open(options.Dir)
		if err != nil {
			return err
		}
		weights = s.files
	}
	if err := s.buildTarget(weights); err != nil {
		return fmt.Errorf("%s: %w", options.Dir, err)
	}
	return nil
}

func (s *starter) closeFiles() {
	if s.files != nil {
		s.files.Close()
	}
	s.drafter.closeFiles()
}

// Close releases the model and the device.
func (e *Engine) Close() error {
	if e.head != nil {
		defer e.head.Close(errStopped)
	}
	if e.async != nil {
		e.async.Close()
	}
	var err error
	if e.running != nil {
		err = e.running.Close()
	}
	return errors.Join(err, e.device.Close())
}
