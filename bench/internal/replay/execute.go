package replay

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"radish/bench/internal/record"
	"radish/bench/internal/trace"
	"radish/radix"
)

// study is all the replays of one trace.
type study struct {
	*workload
	outcomes []outcome
	// bounds holds the hits under Belady by capacity, both tiers together.
	bounds map[int]int64
	// halves is set if each half of the trace is to be shown apart.
	halves bool
}

type outcome struct {
	*result
	// evictions is nil unless an output needs it.
	evictions *evictions
}

// Execute replays each trace under each policy at each capacity, prints a row as each ends, and then writes the files.
func Execute(c *Config, out, notices io.Writer) error {
	if c.showLicence {
		_, err := fmt.Fprintf(out, "%s: %s\n%s", shippedName, shippedCredit, shippedLicence)
		return err
	}
	if err := c.check(); err != nil {
		return err
	}
	setups, err := c.setups(notices)
	if err != nil {
		return err
	}
	studies, err := c.load(setups)
	if err != nil {
		return err
	}
	if err := c.checkOutputs(); err != nil {
		return err
	}
	failure := c.runStudies(studies, setups, out, notices)
	studies = slices.DeleteFunc(studies, func(s *study) bool { return len(s.outcomes) == 0 })
	if len(studies) == 0 {
		return failure
	}
	return errors.Join(failure, writeResults(c.outputFile, studies), writeReport(c.report, studies, c.command()))
}

// load reads every trace and checks every setup against it, so that a mistake costs no replay.
func (c *Config) load(setups []setup) (studies []*study, err error) {
	names := c.traces
	options := trace.Options{BlockTokens: c.blockSize, ConversationGap: c.conversationGap}
	open := func(path string) (*workload, error) { return readWorkload(path, options) }
	if c.flags.Changed("generator") {
		names = c.generators
		open = func(name string) (*workload, error) { return generate(name, c.scheduling.Seed, c.requests) }
	}
	for i, name := range names {
		if slices.Contains(names[:i], name) {
			continue
		}
		w, err := open(name)
		if err != nil {
			return nil, err
		}
		w, err = w.scaled(c.timeScale)
		if err != nil {
			return nil, err
		}
		for _, s := range setups {
			if _, err := w.prepare(s); err != nil {
				return nil, err
			}
		}
		studies = append(studies, &study{workload: w, bounds: map[int]int64{}, halves: c.halves})
	}
	return studies, nil
}

// checkOutputs finds, before any work and without changing a file, an output that cannot be written or
// that would replace a trace or another output.
func (c *Config) checkOutputs() error {
	type use struct {
		flag string
		info os.FileInfo
	}
	var uses []use
	for _, path := range c.traces {
		if info, err := os.Stat(path); err == nil {
			uses = append(uses, use{"trace", info})
		}
	}
	for _, flag := range outputFlags {
		if !c.flags.Changed(flag) {
			continue
		}
		path := c.flags.Lookup(flag).Value.String()
		before, missing := os.Stat(path)
		if missing == nil && !before.Mode().IsRegular() && !before.IsDir() {
			continue // Opening a pipe twice would end its reader.
		}
		f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o644)
		if err != nil {
			return fmt.Errorf("--%s: %w", flag, err)
		}
		info, err := f.Stat()
		if err := cmp.Or(err, f.Close()); err != nil {
			return fmt.Errorf("--%s: %w", flag, err)
		}
		if created, err := filepath.EvalSymlinks(path); err == nil && missing != nil {
			defer os.Remove(created)
		}
		for _, other := range uses {
			if os.SameFile(info, other.info) {
				return fmt.Errorf("--%s and --%s name the same file", other.flag, flag)
			}
		}
		uses = append(uses, use{flag, info})
	}
	return nil
}

func (c *Config) runStudies(studies []*study, setups []setup, out, notices io.Writer) (err error) {
	var log *bufio.Writer
	if c.evictionLog != "" {
		f, failure := os.Create(c.evictionLog)
		if failure != nil {
			return fmt.Errorf("--eviction-log: %w", failure)
		}
		log = bufio.NewWriter(f)
		defer func() {
			if failure := cmp.Or(log.Flush(), f.Close()); failure != nil {
				err = errors.Join(err, fmt.Errorf("--eviction-log: %w", failure))
			}
		}()
	}
	notify := func(texts []string) {
		for _, text := range texts {
			fmt.Fprintln(notices, "notice:", record.Plain(text))
		}
	}
	for i, s := range studies {
		if i > 0 {
			fmt.Fprintln(out)
		}
		notify(s.notices)
		err := s.runAll(setups, out, log, c.report != "")
		if err == nil {
			s.printFindings(out)
		}
		notify(s.warnings())
		if err != nil {
			return err
		}
	}
	if len(studies) > 1 {
		printOverview(out, studies)
	}
	return nil
}

// runAll writes the evictions to log, unless that is nil.
func (s *study) runAll(setups []setup, out io.Writer, log *bufio.Writer, plotEvictions bool) (err error) {
	table := newPrinter(out, s, setups)
	for _, setup := range setups {
		var o outcome
		if log != nil || plotEvictions {
			o.evictions = newEvictions(s.blockTokens)
			setup.listeners = []radix.Listener{o.evictions}
		}
		o.result, err = s.replay(setup)
		if err != nil {
			return err
		}
		if err := s.bound(o.result, setup); err != nil {
			return err
		}
		if log != nil {
			_ = o.evictions.write(log, o.result) // The writer keeps its error for Flush.
		}
		if o.evictions != nil {
			o.evictions.list, o.evictions.absent = nil, nil
		}
		s.outcomes = append(s.outcomes, o)
		table.row(o.result)
	}
	return nil
}

// bound adds to a serial result the most that any policy could hit, in this cache and in any.
func (s *study) bound(res *result, given setup) (err error) {
	if !res.Serial {
		return nil
	}
	res.BeladyHitTokens, err = s.bestHits(given.capacityTokens - given.capacityTokens%s.blockTokens + given.hostTokens)
	if err != nil {
		return err
	}
	res.UnlimitedHitTokens, err = s.bestHits(unlimited)
	return err
}

func (s *study) bestHits(capacityTokens int) (*int64, error) {
	if _, known := s.bounds[capacityTokens]; !known {
		best := setup{policy: beladyName, capacityTokens: capacityTokens}
		if capacityTokens == unlimited {
			best.policy = "lru"
		}
		res, err := s.replay(best)
		if err != nil {
			return nil, err
		}
		s.bounds[capacityTokens] = res.HitTokens
	}
	return new(s.bounds[capacityTokens]), nil
}

func writeResults(path string, studies []*study) error {
	if path == "" {
		return nil
	}
	var lines bytes.Buffer
	for _, s := range studies {
		for _, o := range s.outcomes {
			if err := json.NewEncoder(&lines).Encode(o.result); err != nil {
				return err
			}
		}
	}
	if err := os.WriteFile(path, lines.Bytes(), 0o644); err != nil {
		return fmt.Errorf("--output-file: %w", err)
	}
	return nil
}

func writeReport(path string, studies []*study, command string) error {
	if path == "" {
		return nil
	}
	if err := page(studies, command).WriteFile(path); err != nil {
		return fmt.Errorf("--report: %w", err)
	}
	return nil
}
