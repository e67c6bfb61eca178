package radixtest

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"radish/radix"
)

func TestBuiltInPoliciesConform(t *testing.T) {
	configs := map[string]string{"tlru": `{"threshold": 40, "next_prompt_estimate": 10}`}
	for _, name := range radix.Policies() {
		t.Run(name, func(t *testing.T) {
			factory := func(config []byte) (radix.Policy, error) { return radix.NewPolicy(name, config) }
			if err := Check(factory, []byte(configs[name])); err != nil {
				t.Error(err)
			}
		})
	}
}

// flawed is a correct policy, the oldest leaf first, until one of its hooks is set.
type flawed struct {
	leaves, seen []*radix.Node
	// ignores reports the events that the policy misses.
	ignores func(*flawed, radix.Event) bool
	names   func(*flawed) (*radix.Node, int)
}

func (p *flawed) Observe(e radix.Event) {
	switch {
	case p.ignores != nil && p.ignores(p, e):
	case e.Kind == radix.Evictable:
		p.leaves = append(p.leaves, e.Node)
	case e.Kind == radix.Locked, e.Kind == radix.Evict && e.Whole():
		p.leaves = slices.DeleteFunc(p.leaves, func(n *radix.Node) bool { return n == e.Node })
	}
}

func (p *flawed) Victim(time.Duration) (*radix.Node, int) {
	if p.names != nil {
		return p.names(p)
	}
	return p.leaves[0], 0
}

func (p flawed) factory([]byte) (radix.Policy, error) { return &p, nil }

func TestTheFlawlessPolicyPasses(t *testing.T) {
	if err := Check(flawed{}.factory, nil); err != nil {
		t.Error(err)
	}
}

func TestBrokenPoliciesAreRejected(t *testing.T) {
	ignoring := func(ignores func(*flawed, radix.Event) bool) radix.Factory { return flawed{ignores: ignores}.factory }
	naming := func(names func(*flawed) (*radix.Node, int)) radix.Factory { return flawed{names: names}.factory }
	shared, calls := new(flawed), 0
	for name, c := range map[string]struct {
		factory radix.Factory
		want    string
	}{
		"names nothing": {naming(func(*flawed) (*radix.Node, int) { return nil, 0 }), "named no node"},
		"names a root": {naming(func(p *flawed) (*radix.Node, int) {
			n := p.leaves[0]
			for n.Parent() != nil {
				n = n.Parent()
			}
			return n, 0
		}), "named a root"},
		"names a parent": {naming(func(p *flawed) (*radix.Node, int) {
			if parent := p.leaves[0].Parent(); parent.Parent() != nil {
				return parent, 0
			}
			return p.leaves[0], 0
		}), "named an inner node"},
		"names what a request holds": {ignoring(func(p *flawed, e radix.Event) bool {
			if e.Kind == radix.Locked {
				p.names = func(*flawed) (*radix.Node, int) {
					if e.Node.Children() == 0 && !e.Node.Evictable() && e.Node.Tokens() > 0 {
						return e.Node, 0
					}
					return p.leaves[0], 0
				}
			}
			return false
		}), "named a locked node"},
		"gives a negative limit": {naming(func(p *flawed) (*radix.Node, int) { return p.leaves[0], -1 }), "a limit of -1"},
		"misses evictions":       {ignoring(func(_ *flawed, e radix.Event) bool { return e.Kind == radix.Evict }), "has left the cache"},
		"misses locks":           {ignoring(func(_ *flawed, e radix.Event) bool { return e.Kind == radix.Locked }), "of Victim named"},
		"takes a trim for the whole leaf": {ignoring(func(p *flawed, e radix.Event) bool {
			if e.Kind == radix.Evict && !e.Whole() {
				p.leaves = p.leaves[1:]
			}
			return false
		}), "panic: runtime error"},
		"has no data for the head of a split": {ignoring(func(_ *flawed, e radix.Event) bool {
			if e.Kind == radix.Insert {
				e.Node.Data = true
			}
			return e.Kind == radix.Evictable && !e.Node.Data.(bool)
		}), "panic: interface conversion"},
		"refuses a new kind of event": {ignoring(func(_ *flawed, e radix.Event) bool {
			if e.Kind > radix.Clear {
				panic("unknown kind")
			}
			return false
		}), "panic: unknown kind"},
		"divides by an age": {ignoring(func(_ *flawed, e radix.Event) bool {
			return e.Kind == radix.Admit && time.Second/e.Now < 0
		}), "with a clock that stands still: panic"},
		"depends on more than its events": {naming(func(p *flawed) (*radix.Node, int) {
			calls++
			return p.leaves[calls/1000%len(p.leaves)], 0
		}), "chose other victims"},
		"keeps every node": {ignoring(func(p *flawed, e radix.Event) bool {
			p.seen = append(p.seen, e.Node)
			return false
		}), "still holds"},
		"outlives its tree": {func([]byte) (radix.Policy, error) { return shared, nil }, "has left the cache"},
		"cannot be made":    {func([]byte) (radix.Policy, error) { return nil, errors.New("no luck") }, "factory failed: no luck"},
		"is nil":            {func([]byte) (radix.Policy, error) { return nil, nil }, "returned no policy"},
	} {
		if err := Check(c.factory, nil); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("a policy that %s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestEveryScenarioEvictsAndTogetherTheyShowEveryEvent(t *testing.T) {
	kinds := map[radix.EventKind]bool{}
	repeats, trims, returnsFromHost := 0, 0, 0
	for _, s := range scenarios {
		choices, err := audit(s, flawed{ignores: func(_ *flawed, e radix.Event) bool {
			switch kinds[e.Kind] = true; {
			case e.Kind == radix.Admit && e.Request.Repeat():
				repeats++
			case e.Kind == radix.Evict && !e.Whole():
				trims++
			case e.Kind == radix.Insert && e.Node.Hits() > 0:
				returnsFromHost++
			}
			return false
		}}.factory, nil)
		if err != nil || len(choices) < 200 {
			t.Errorf("%s: %d victims, error %v", s.name, len(choices), err)
		}
	}
	for kind := radix.Admit; kind < radix.Clear; kind++ {
		if !kinds[kind] {
			t.Errorf("no event of kind %d", kind)
		}
	}
	if min(repeats, trims, returnsFromHost) < 50 {
		t.Errorf("%d resumed requests, %d trims and %d returns from the host", repeats, trims, returnsFromHost)
	}
}

// tiered is LRU on the device, with another policy for the host tier.
type tiered struct {
	radix.Policy
	host radix.Policy
}

func (p tiered) HostPolicy() radix.Policy { return p.host }

func (tiered) ShouldStore(_ radix.Tier, n *radix.Node, _ time.Duration) bool {
	return n.Labels().Type != "search"
}

func TestTheHostTiersPolicyIsCheckedToo(t *testing.T) {
	check := func(host flawed) error {
		return Check(func([]byte) (radix.Policy, error) { return tiered{radix.NewLRU(), new(host)}, nil }, nil)
	}
	if err := check(flawed{}); err != nil {
		t.Error(err)
	}
	missesLocks := flawed{ignores: func(_ *flawed, e radix.Event) bool { return e.Kind == radix.Locked }}
	if err := check(missesLocks); err == nil || !strings.Contains(err.Error(), "the host tier's Victim named") {
		t.Errorf("a host policy that misses locks: got %v", err)
	}
}
