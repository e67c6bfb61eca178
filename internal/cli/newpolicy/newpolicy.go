// Package newpolicy writes the folder of radish new-policy.
package newpolicy

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"radish/examples"
	"radish/radix"
)

// Options are the command's flags.
type Options struct {
	// Language is "go" or "python".
	Language string
	// Source is the folder of Radish's module. If it is empty, that is looked for.
	Source string
}

var validName = regexp.MustCompile(`^[A-Za-z][\w-]*$`)

// Create fills a folder that is new or empty, and prints what to do next.
func Create(folder string, options Options, out io.Writer) error {
	folder, err := filepath.Abs(folder)
	if err != nil {
		return err
	}
	name := filepath.Base(folder)
	if !validName.MatchString(name) {
		return fmt.Errorf("the folder names the policy, so %q must be a letter followed by letters, digits, - or _", name)
	}
	if slices.Contains(append(radix.Policies(), "belady", "sglang"), name) {
		return fmt.Errorf("the folder names the policy, and there is one called %s already", name)
	}
	if entries, err := os.ReadDir(folder); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	} else if len(entries) > 0 {
		return fmt.Errorf("%s is not empty: choose a new folder", folder)
	}

	var files map[string]string
	var next string
	switch options.Language {
	case "go":
		files, err = goModule(name, options.Source)
		next = fmt.Sprintf("Edit main.go there, and run:\n  go test && go build\n  ./%s replay --serial --policy lru,%[1]s\n"+
			"  ./%[1]s serve --model-path MODEL --radix-eviction-policy %[1]s", name)
	case "python":
		files = map[string]string{"policy.py": examples.PythonPolicy}
		next = fmt.Sprintf("Edit policy.py there, and run:\n  radish replay --serial --policy lru --policy-command '%s=python3 policy.py'", name)
	default:
		err = fmt.Errorf("--language must be go or python, not %q", options.Language)
	}
	if err != nil {
		return err
	}
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return err
	}
	for file, content := range files {
		if err := os.WriteFile(filepath.Join(folder, file), []byte(content), 0o644); err != nil {
			return err
		}
	}
	_, err = fmt.Fprintf(out, "The policy %s is in %s. %s\n", name, folder, next)
	return err
}

const goTest = `package main

import (
	"testing"

	"radish/radix/radixtest"
)

func TestThePolicyKeepsTheRules(t *testing.T) {
	if err := radixtest.Check(newCredit, nil); err != nil {
		t.Error(err)
	}
}
`

// moduleLine is the line of Radish's go.mod that names it.
var moduleLine = regexp.MustCompile(`(?m)^module radish\r?$`)

// goModule returns the files of a module by their names. No proxy serves a module called "radish", so it is
// replaced by its folder. With Radish's own requirements and checksums, the module builds without go mod tidy.
func goModule(name, source string) (map[string]string, error) {
	source, err := findSource(source)
	if err != nil {
		return nil, err
	}
	goMod, modErr := os.ReadFile(filepath.Join(source, "go.mod"))
	goSum, sumErr := os.ReadFile(filepath.Join(source, "go.sum"))
	if err := cmp.Or(modErr, sumErr); err != nil {
		return nil, err
	}
	return map[string]string{
		"go.mod": moduleLine.ReplaceAllLiteralString(string(goMod), "module example.com/"+name) +
			fmt.Sprintf("\nrequire radish v0.0.0\n\nreplace radish => %q\n", source),
		"go.sum":       string(goSum),
		"main.go":      strings.ReplaceAll(examples.GoPolicy, `"credit"`, strconv.Quote(name)),
		"main_test.go": goTest,
	}, nil
}

func isSource(folder string) bool {
	goMod, err := os.ReadFile(filepath.Join(folder, "go.mod"))
	return err == nil && moduleLine.Match(goMod)
}

// findSource returns an absolute path. It prefers the source that came with the binary to a clone that the user is in.
func findSource(given string) (string, error) {
	if given != "" {
		if !isSource(given) {
			return "", fmt.Errorf("--source: %s has no go.mod of the module radish", given)
		}
		return filepath.Abs(given)
	}
	var starts []string
	if binary, err := os.Executable(); err == nil {
		starts = append(starts, filepath.Join(filepath.Dir(binary), "source"))
	}
	if working, err := os.Getwd(); err == nil {
		starts = append(starts, working)
	}
	for _, folder := range starts {
		for ; folder != filepath.Dir(folder); folder = filepath.Dir(folder) {
			if isSource(folder) {
				return folder, nil
			}
		}
	}
	return "", errors.New(`a Go policy is built with Radish's source, and none is near: give --source a clone, or the folder "source" ` +
		"of a release archive. With --language python none is needed")
}
