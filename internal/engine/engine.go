// Package engine takes a model's folder to a step.Model that is ready to serve: it opens a device,
// checks its kernels, divides its memory, loads the weights and warms up.
//
// Whatever can be refused from the config and the files' headers is refused before any weight is read.
package engine

import (
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"radish/internal/compute"
	"radish/internal/model"
	"radish/internal/model/checkpoint"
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
	if err := options.Validate(); err != nil {
		return nil, err
	}
	config, err := options.LoadConfig(options.Dir)
	if err != nil {
		return nil, err
	}
	s.config = config
	if _, err := options.contextTokens(config.ContextTokens); err != nil {
		return nil, err
	}
	var weights model.Weights
	if options.LoadFormat == "dummy" {
		weights = model.Dummy(options.ChooseDType(config, ""))
	} else {
		s.files, err = checkpoint.Open(options.Dir)
		if err != nil {
			return nil, err
		}
		defer s.files.Close()
		weights = s.files
	}
	if err := s.buildTarget(weights); err != nil {
		return nil, fmt.Errorf("%s: %w", options.Dir, err)
	}
	s.identity.addModel("target", options.Dir, s.files)
	if err := s.openDevice(); err != nil {
		return nil, err
	}
	defer s.drafter.closeFiles()
	if err := s.start(); err != nil {
		err = s.explain(err)
		s.Close()
		return nil, err
	}
	return new(s.Engine), nil
}

// Close releases the model and the device.
func (e *Engine) Close() error {
	if e.async != nil {
		e.async.Close()
	}
	var err error
	if e.running != nil {
		err = e.running.Close()
	}
	return errors.Join(err, e.device.Close())
}
