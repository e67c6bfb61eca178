// Package feature tracks the optional features of a device: those that only make it faster, so that
// it can do without one that turns out to be faulty. It also keeps the file that remembers which
// ones a card has to do without.
package feature

import (
	"slices"
	"strings"
)

// Name is how logs and the stored file call a feature.
type Name string

// The features of a GPU, apart from its tiles.
const (
	DependentLaunch Name = "dependent launch"
	Graphs          Name = "graphs"
	CublasLt        Name = "cuBLASLt"
	FP8Products     Name = "FP8 tensor cores"
)

const tilePrefix = "tile "

// Tile names one shape of the product kernel. When it is off, another tile takes its place.
func Tile(shape string) Name { return Name(tilePrefix + shape) }

// IsTile reports whether Tile made the name.
func (n Name) IsTile() bool { return strings.HasPrefix(string(n), tilePrefix) }

const separator = ", "

// Join writes names as a list, which Split reads.
func Join(names []Name) string {
	var texts []string
	for _, name := range names {
		texts = append(texts, string(name))
	}
	return strings.Join(texts, separator)
}

// Split reads what Join wrote.
func Split(list string) (names []Name) {
	for text := range strings.SplitSeq(list, separator) {
		if text != "" {
			names = append(names, Name(text))
		}
	}
	return names
}

// Usage says which features a failure can be due to.
type Usage struct {
	// Trying is the feature that is being tried by itself, if any. It stays set after a failure.
	Trying Name
	// Used lists the features that have had a part in any computation, in the order of their first use.
	Used []Name
}

// Set is the features of one device. All are on at first.
type Set struct {
	// Card names the kind of card and its driver. CacheDir is its kernel cache, or is empty.
	Card, CacheDir string
	// OnChange, unless nil, is told of each use before it happens, since it may end the process.
	OnChange func(Usage)

	off   []Name
	usage Usage
}

// TurnOff is called before the device is used.
func (s *Set) TurnOff(names ...Name) { s.off = append(s.off, names...) }

// Off lists the features that are off, each once and sorted.
func (s *Set) Off() []Name { return slices.Compact(slices.Sorted(slices.Values(s.off))) }

// IsOn reports whether the device may use a feature.
func (s *Set) IsOn(name Name) bool { return !slices.Contains(s.off, name) }

// Use notes that a feature is about to have a part in a computation.
func (s *Set) Use(name Name) {
	if !slices.Contains(s.usage.Used, name) {
		s.usage.Used = append(s.usage.Used, name)
		s.report()
	}
}

// Try runs work that tests one feature, and that waits for the device before it returns.
func (s *Set) Try(name Name, work func() error) error {
	s.usage.Trying = name
	s.report()
	if err := work(); err != nil {
		return err
	}
	s.usage.Trying = ""
	s.report()
	return nil
}

func (s *Set) report() {
	if s.OnChange != nil {
		s.OnChange(s.usage)
	}
}
