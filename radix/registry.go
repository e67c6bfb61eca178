package radix

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// Factory makes a policy from the JSON of --radix-eviction-policy-config, which is empty if that
// flag was not given. It is called again after every flush.
type Factory func(config []byte) (Policy, error)

var registry = struct {
	sync.Mutex
	factories map[string]Factory
}{factories: map[string]Factory{
	"lru":      plain(NewLRU),
	"lfu":      plain(newLFU),
	"slru":     newSLRU,
	"priority": plain(newPriority),
	"tlru":     newTLRU,
	"fifo":     plain(newFIFO),
	"filo":     plain(newFILO),
	"mru":      plain(newMRU),
	"s3fifo":   newS3FIFO,
	"arc":      plain(newARC),
	"hazard":   plain(newHazard),
}}

// Register makes a policy available by name. It panics if the name is taken, or could not stand in
// a list on the command line.
func Register(name string, factory Factory) {
	if name == "" || strings.ContainsAny(name, ", \t\r\n") || factory == nil {
		panic(fmt.Sprintf("radix: the policy %q needs a factory, and a name with no comma or space", name))
	}
	registry.Lock()
	defer registry.Unlock()
	if registry.factories[name] != nil {
		panic(fmt.Sprintf("radix: the policy %q is registered twice", name))
	}
	registry.factories[name] = factory
}

// Policies lists the registered names in order.
func Policies() []string {
	registry.Lock()
	defer registry.Unlock()
	return slices.Sorted(maps.Keys(registry.factories))
}

// NewPolicy makes the named policy.
func NewPolicy(name string, config []byte) (Policy, error) {
	registry.Lock()
	factory := registry.factories[name]
	registry.Unlock()
	if factory == nil {
		return nil, fmt.Errorf("unknown eviction policy %q: choose one of %s", name, strings.Join(Policies(), ", "))
	}
	policy, err := factory(config)
	switch {
	case err != nil:
		return nil, fmt.Errorf("the eviction policy %s: %w", name, err)
	case policy == nil:
		return nil, fmt.Errorf("the factory of the eviction policy %s returned neither a policy nor an error", name)
	}
	return policy, nil
}
