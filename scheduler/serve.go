package scheduler

import (
	"time"

	"radish/internal/wire"
)

const (
	// restorePoll is the pause between looks at a transfer when no step can run meanwhile.
	restorePoll = 100 * time.Microsecond
	// heartbeat is the longest silence while requests are live but none can run.
	heartbeat = 100 * time.Millisecond
)

// Serve runs commands and steps until the port closes or an error ends it. It sleeps when idle.
func (s *Scheduler) Serve(port Port) error {
	defer s.disk.close()
	commands := port.Commands()
	var sent wire.Stats
	stepped := false
	for s.receive(commands, stepped) {
		update, err := s.Step()
		if err != nil {
			return err
		}
		stepped = update.Stats.Steps > sent.Steps || s.inFlight != nil
		news := len(update.Outputs)+len(update.Flushes)+len(update.Inspections)+len(update.DiskAnswers) > 0 || update.Stats != sent
		if news || s.grammars.awaited > 0 || s.disk.isAwaited() {
			if err := port.Send(update); err != nil {
				return err
			}
			sent = update.Stats
		}
	}
	if s.failure != nil {
		return s.failure
	}
	return s.complete()
}

// receive handles the commands that have arrived, first waiting for one if a step would find nothing
// to do. It reports whether the port is still open and the model sound.
func (s *Scheduler) receive(commands <-chan *wire.Command, stepped bool) bool {
	if s.Idle() || !stepped && len(s.grammars.freed) == 0 {
		var timeout <-chan time.Time
		if s.isRestoring() || len(s.disk.staged) > 0 {
			timeout = time.After(restorePoll)
		} else if !s.Idle() {
			timeout = time.After(heartbeat)
		}
		select {
		case command, open := <-commands:
			if !open {
				return false
			}
			s.Handle(command)
		case <-s.grammars.wake:
		case <-s.disk.wake():
		case <-timeout:
		case s.failure = <-s.config.Failed:
			return false
		}
	}
	// The bound keeps a flood of commands from holding up the steps.
	for range 1024 {
		select {
		case command, open := <-commands:
			if !open {
				return false
			}
			s.Handle(command)
		default:
			return true
		}
	}
	return true
}
