package serveflags

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"radish/server"
)

// argument is one line of what tools/sglang_flags.py prints.
type argument struct {
	Names   []string
	Takes   string
	Default any
	Choices []string
}

// sglangArguments returns the arguments of each version of SGLang.
func sglangArguments(t *testing.T) map[string][]argument {
	t.Helper()
	paths, err := filepath.Glob("testdata/sglang-*.jsonl")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no lists of arguments: %v", err)
	}
	versions := map[string][]argument{}
	for _, path := range paths {
		content, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for line := range strings.Lines(string(content)) {
			var a argument
			decoder := json.NewDecoder(strings.NewReader(line))
			decoder.UseNumber()
			if err := decoder.Decode(&a); err != nil {
				t.Fatal(err)
			}
			versions[filepath.Base(path)] = append(versions[filepath.Base(path)], a)
		}
	}
	return versions
}

// samples returns lists of values that SGLang would take after the flag.
func (a argument) samples(f *flag) [][]string {
	var samples [][]string
	for _, choice := range a.Choices {
		samples = append(samples, []string{choice})
	}
	switch {
	case a.Takes == "none" || a.Takes == "optional":
		return [][]string{nil}
	case len(samples) > 0:
		return samples
	case a.Default != nil:
		return [][]string{{fmt.Sprint(a.Default)}}
	case a.Takes == "list or none":
		return [][]string{nil, {"1", "2"}}
	case a.Takes == "list":
		return [][]string{{"1", "2"}}
	case f.value.placeholder == jsonPlaceholder:
		return [][]string{{"{}"}}
	}
	special := map[string]string{"config": os.DevNull, "device": "cpu", "log-level-http": "error",
		"speculative-num-draft-tokens": "4", "speculative-dflash-block-size": "4"}
	if text, isSpecial := special[f.name]; isSpecial {
		return [][]string{{text}}
	}
	return [][]string{{"1"}}
}

func TestEverySGLangFlagWorksOrSaysWhyNot(t *testing.T) {
	byName := newParser(table(&server.Options{})).byName
	for version, arguments := range sglangArguments(t) {
		for _, a := range arguments {
			for _, name := range a.Names {
				f := byName[name]
				if f == nil {
					t.Errorf("%s: --%s is not in the table", version, name)
					continue
				}
				for _, values := range a.samples(f) {
					if err := checkAnswer(f, append([]string{"--" + name}, values...)); err != nil {
						t.Errorf("%s: --%s %q: %v", version, name, values, err)
					}
				}
			}
		}
	}
}

// checkAnswer returns an error unless the arguments work, get a note, or are refused with a reason.
func checkAnswer(f *flag, args []string) error {
	result, err := Parse(append([]string{"m", "--enable-priority-scheduling"}, args...))
	if err == nil {
		isSilent := len(result.Notes) == 0
		if isSilent && f.value.set == nil && !f.isNeutral(args[1:]) {
			return fmt.Errorf("%q is ignored in silence", args)
		}
		return nil
	}
	message := err.Error()
	switch {
	case strings.Contains(message, "\n"):
		return err
	case strings.HasPrefix(message, "--"+f.name+" ") && refusal.MatchString(message):
		return nil
	case strings.HasSuffix(f.name, "-parser") && strings.Contains(message, "qwen"):
		return nil // The message lists the parsers that exist.
	case strings.Contains(message, "need --speculative-algorithm"):
		return nil // The flag works with a drafter.
	case strings.Contains(message, "tlru: its config needs"):
		return nil // The policy exists, and the message says what else to give.
	}
	return err
}

func TestSGLangsDefaultsAreAccepted(t *testing.T) {
	for version, arguments := range sglangArguments(t) {
		args := []string{"m"}
		for _, a := range arguments {
			switch {
			case a.Takes == "none":
				args = append(args, fmt.Sprintf("--%s=%t", a.Names[0], a.Default == true))
			case a.Default != nil:
				args = append(args, "--"+a.Names[0], fmt.Sprint(a.Default))
			}
		}
		if _, err := Parse(args); err != nil {
			t.Errorf("%s:\n%v", version, err)
		}
	}
}

func TestFlagsThatSetNothingAreSGLangs(t *testing.T) {
	isSGLangs := map[string]bool{}
	for _, arguments := range sglangArguments(t) {
		for _, a := range arguments {
			for _, name := range a.Names {
				isSGLangs[name] = true
			}
		}
	}
	for name, f := range newParser(table(&server.Options{})).byName {
		if f.value.set == nil && !isSGLangs[name] {
			t.Errorf("no version of SGLang has --%s", name)
		}
	}
}

func TestReleasedPrefixesKeepTheirMeaning(t *testing.T) {
	paths, err := filepath.Glob("../../promises/testdata/*/flags.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no lists of released flags: %v", err)
	}
	p := newParser(table(&server.Options{}))
	for _, path := range paths {
		content, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		owners := map[string][]string{}
		for line := range strings.Lines(string(content)) {
			name, isServe := strings.CutPrefix(strings.TrimSpace(line), "serve --")
			for end := 1; isServe && end <= len(name); end++ {
				owners[name[:end]] = append(owners[name[:end]], name)
			}
		}
		for prefix, names := range owners {
			if len(names) > 1 || sharedWithAlias(p, prefix, names[0]) {
				continue
			}
			if f, err := p.lookUp(prefix); f != p.byName[names[0]] {
				t.Errorf("--%s meant --%s. Mark the flag that takes it over as minor. (%v)", prefix, names[0], err)
			}
		}
	}
}

// sharedWithAlias reports whether another flag's alias has the prefix. A release's list leaves aliases out.
func sharedWithAlias(p *parser, prefix, name string) bool {
	for alias, f := range p.byName {
		if alias != f.name && f.name != name && strings.HasPrefix(alias, prefix) {
			return true
		}
	}
	return false
}
