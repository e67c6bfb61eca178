// Package serveflags reads the command line of radish serve, which is also SGLang's.
//
// One table drives the parser, --help, the manual's page and /server_info. table.go says how to add
// to it. After a change, regenerate the page with: go test ./internal/cli/serveflags -update
//
// The parser is not pflag because SGLang's takes unique prefixes and lists of values. No error
// quotes anything that could be a key.
package serveflags

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"radish/server"
)

// ErrHelp is what Parse returns for --help.
var ErrHelp = errors.New("help was asked for")

// Errors is everything that is wrong with a command line.
type Errors []error

// Error returns one line for each mistake.
func (e Errors) Error() string { return errors.Join(e...).Error() }

// flag is one row of the table. It works unless noEffect or refused says why not.
type flag struct {
	name    string
	aliases []string
	value   value
	// initial is the default, as it would be typed. If there is none, derived describes it.
	initial, derived string
	help             string
	// env names a variable that gives the value when neither the command line nor the file does.
	env string
	// noEffect is logged when the flag is given; refused ends the start.
	noEffect, refused string
	// neutral lists the values that a refused flag accepts, because they ask for nothing.
	neutral []string
	// minor leaves any prefix that it shares to the flags that are not minor. Set it on a new flag
	// that would make a released flag's prefix ambiguous.
	minor bool
	// checkedWith names the flag that decides which of this one's values are valid.
	checkedWith string
	secret      bool
}

type group struct {
	title string
	flags []flag
}

// Result is a parsed command line.
type Result struct {
	Options server.Options
	// Notes has a line for each flag, or part of one, that was accepted and has no effect.
	Notes []string
}

// Parse reads the arguments that follow "serve", and the file that --config names. Its error is
// ErrHelp or of type Errors.
func Parse(args []string) (*Result, error) {
	if slices.Contains(args, "--help") || slices.Contains(args, "-h") {
		return nil, ErrHelp
	}
	result := &Result{}
	o := &result.Options
	p := newParser(table(o))
	given := p.readArgs(args)
	if paths := given[p.byName["config"]]; len(paths) > 0 {
		p.readFile(paths[len(paths)-1], given)
	}

	o.Settings = map[string]any{}
	stored := map[string][]string{}
	for _, f := range p.flags {
		texts, isGiven := given[f]
		setting, err := f.apply(texts, isGiven)
		if err != nil {
			p.report(fmt.Errorf("%s %w", f.source(isGiven), err))
			setting, _ = f.apply(nil, false) // With the default, the checks below find only other mistakes.
		} else if isGiven {
			stored[f.name] = texts
			result.Notes = append(result.Notes, f.notes(texts)...)
		}
		if f.secret {
			setting = nil
		}
		if f.value.set != nil {
			o.Settings[strings.ReplaceAll(f.name, "-", "_")] = setting
		}
	}
	if _, hasModel := given[p.byName["model-path"]]; !hasModel {
		p.report(errors.New("--model-path is required: give a folder, or a Hugging Face id such as HuggingFaceTB/SmolLM2-360M-Instruct"))
	}
	p.checkCombinations(o)
	p.checkDisk(o, stored)
	p.checkWithOwners(o, stored)
	if len(p.mistakes) > 0 {
		return nil, p.mistakes
	}

	o.LaunchCommand = p.launchCommand(given)
	// Clients read these to learn what the server does, not what it was told.
	o.Settings["enable_metrics"] = true
	o.Settings["enable_cache_report"] = true
	o.Settings["enable_deterministic_inference"] = !o.Worker.Engine.AllowNondeterministic
	o.Settings["disable_cuda_graph"] = o.Worker.Engine.DisableGraphs
	return result, nil
}

// apply stores the flag's value or its default, and returns it as /server_info shows it.
func (f *flag) apply(texts []string, isGiven bool) (setting any, err error) {
	if isGiven && f.refused != "" && !f.isNeutral(texts) {
		return nil, fmt.Errorf("is not supported%s: %s", f.exception(), f.refused)
	}
	if f.value.set == nil {
		return nil, nil
	}
	if !isGiven {
		texts = f.fallback()
	}
	for _, text := range f.effective(texts) {
		setting, err = f.value.set(text)
		if err != nil {
			return nil, err
		}
	}
	return setting, nil
}

// source names where a flag's value came from.
func (f *flag) source(isGiven bool) string {
	if !isGiven && f.env != "" {
		return fmt.Sprintf("%s, which sets --%s,", f.env, f.name)
	}
	return "--" + f.name
}

// fallback returns the texts of a flag that was not given.
func (f *flag) fallback() []string {
	switch {
	case os.Getenv(f.env) != "":
		return []string{os.Getenv(f.env)}
	case f.initial != "":
		return []string{f.initial}
	case f.value.arity == noValue:
		return []string{"false"}
	}
	return nil
}

// effective returns the texts that count: the last one, unless the flag takes several.
func (f *flag) effective(texts []string) []string {
	if len(texts) > 1 && (f.value.arity == noValue || f.value.arity == oneValue) {
		return texts[len(texts)-1:]
	}
	return texts
}

// isNeutral reports whether the flag, as given, asks for nothing.
func (f *flag) isNeutral(texts []string) bool {
	texts = f.effective(texts)
	if len(texts) != 1 {
		return false
	}
	if f.value.arity == noValue {
		on, err := parseBoolean(texts[0])
		return err == nil && !on
	}
	return slices.ContainsFunc(f.neutral, func(neutral string) bool { return sameValue(neutral, texts[0]) })
}

// sameValue compares numbers by value, and other texts without regard to case or spaces.
func sameValue(a, b string) bool {
	x, errA := strconv.ParseFloat(a, 64)
	y, errB := strconv.ParseFloat(b, 64)
	if errA == nil && errB == nil {
		return x == y
	}
	return strings.EqualFold(a, strings.Join(strings.Fields(b), ""))
}

// exception names a refused flag's neutral values, as a clause to follow "is not supported".
func (f *flag) exception() string {
	if len(f.neutral) == 0 {
		return ""
	}
	return fmt.Sprintf(" except as %q", f.neutral[0])
}

// notes returns what the log should say of a flag that was accepted.
func (f *flag) notes(texts []string) []string {
	if f.noEffect != "" && (f.value.set != nil || !f.isNeutral(texts)) {
		return []string{fmt.Sprintf("--%s has no effect here: %s.", f.name, f.noEffect)}
	}
	if f.value.notes == nil {
		return nil
	}
	var notes []string
	for _, note := range f.value.notes() {
		notes = append(notes, fmt.Sprintf("--%s %s", f.name, note))
	}
	return notes
}
