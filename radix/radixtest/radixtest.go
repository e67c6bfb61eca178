// Package radixtest checks that an eviction policy keeps the rules of [radix.Policy].
package radixtest

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"

	"radish/radix"
)

// Check drives the policies that a factory makes from a config through seeded traffic on real trees.
// It returns the first broken rule, or nil. A policy must:
//
//   - name an evictable node, with a token limit that is not negative, whenever it is asked;
//   - not panic, and ignore kinds of event that it does not know;
//   - make the same choices when it is shown the same events again;
//   - let go of evicted nodes. It may remember their hashes.
//
// The same holds for the policy that a [radix.HostEvictor] gives the host tier, and for the answers of a
// [radix.StoreFilter].
//
// Check says nothing of hit rates or speed: radish replay measures those.
func Check(factory radix.Factory, config []byte) error {
	for _, s := range scenarios {
		first, err := audit(s, factory, config)
		if err == nil {
			err = repeat(s, factory, config, first)
		}
		if err != nil {
			return fmt.Errorf("radixtest: with %s: %w", s.name, err)
		}
	}
	return nil
}

func repeat(s scenario, factory radix.Factory, config []byte, first []choice) error {
	second, err := audit(s, factory, config)
	if err == nil && !slices.Equal(first, second) {
		return errors.New("a second policy chose other victims from the same events; " +
			"look for a map's order, the wall clock, unseeded randomness or state shared between policies")
	}
	return err
}

// audit plays a scenario and returns the policy's choices.
func audit(s scenario, factory radix.Factory, config []byte) (choices []choice, err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case violation:
			err = cause.error
		default:
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	a := &auditor{factory: factory, config: config}
	tree := s.play(a.restart)
	if err := tree.Check(nil); err != nil {
		return nil, err
	}
	if s.weighed {
		err = a.checkMemory()
	}
	runtime.KeepAlive(tree)
	if a.host != nil {
		return append(a.choices, a.host.choices...), err
	}
	return a.choices, err
}
