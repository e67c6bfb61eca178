package radixtest

import (
	"errors"
	"fmt"
	"runtime"
	"time"
	"weak"

	"radish/radix"
)

// violation is the panic that carries a broken rule out through the tree.
type violation struct{ error }

// choice is an answer of Victim, in a form that compares across trees.
type choice struct {
	hash      uint64
	maxTokens int
}

// declined stands in a choice for a refusal to store the node.
const declined = -1

// futureKind stands for a kind of event that a later release adds.
const futureKind radix.EventKind = 255

// auditor stands between a tree and the policy under test.
type auditor struct {
	factory radix.Factory
	config  []byte
	choices []choice
	// calls counts those of Victim.
	calls int

	// The rest begins anew with each flush.
	policy radix.Policy
	// onHost marks the auditor of the host tier's policy, and host is that auditor if there is one.
	onHost bool
	host   *auditor
	// resident holds the nodes in the auditor's tier.
	resident map[*radix.Node]bool
	evicted  []weak.Pointer[radix.Node]
}

func (a *auditor) restart() radix.Policy {
	policy, err := a.factory(a.config)
	switch {
	case err != nil:
		panic(violation{fmt.Errorf("the factory failed: %w", err)})
	case policy == nil:
		panic(violation{errors.New("the factory returned no policy")})
	}
	a.policy = policy
	a.resident = map[*radix.Node]bool{}
	a.evicted = nil
	return a
}

func (a *auditor) HostPolicy() radix.Policy {
	evictor, ok := a.policy.(radix.HostEvictor)
	if !ok {
		return nil
	}
	policy := evictor.HostPolicy()
	if policy == nil {
		return nil
	}
	a.host = &auditor{policy: policy, onHost: true, resident: map[*radix.Node]bool{}}
	return a.host
}

func (a *auditor) ShouldStore(tier radix.Tier, n *radix.Node, now time.Duration) bool {
	filter, ok := a.policy.(radix.StoreFilter)
	if !ok || filter.ShouldStore(tier, n, now) {
		return true
	}
	a.choices = append(a.choices, choice{n.Hash(), declined})
	return false
}

func (a *auditor) Observe(e radix.Event) {
	a.policy.Observe(e)
	switch {
	case e.Kind == radix.Insert:
		a.resident[e.Node] = true
		a.policy.Observe(radix.Event{Kind: futureKind, Now: e.Now, Node: e.Node, Tokens: e.Tokens})
	case e.Kind == radix.Split:
		a.resident[e.Node.Parent()] = true
	case e.Kind == radix.Promote:
		delete(a.resident, e.Node)
	case e.Kind == radix.Evict && e.Whole():
		delete(a.resident, e.Node)
		a.evicted = append(a.evicted, weak.Make(e.Node))
	}
}

func (a *auditor) Victim(now time.Duration) (*radix.Node, int) {
	a.calls++
	n, maxTokens := a.policy.Victim(now)
	var named string
	switch {
	case n == nil:
		named = "no node"
	case n.Parent() == nil:
		named = "a root"
	case !a.resident[n]:
		named = "a node that has left the cache"
	case a.onHost && !n.EvictableOnHost():
		named = "a locked or inner node"
	case n.Children() > 0:
		named = "an inner node"
	case !a.onHost && !n.Evictable():
		named = "a locked node"
	case maxTokens < 0:
		named = fmt.Sprintf("a limit of %d tokens", maxTokens)
	default:
		a.choices = append(a.choices, choice{n.Hash(), maxTokens})
		return n, maxTokens
	}
	method := "Victim"
	if a.onHost {
		method = "the host tier's Victim"
	}
	panic(violation{fmt.Errorf("call %d of %s named %s", a.calls, method, named)})
}

// checkMemory allows for a queue that deletes lazily, and so holds on to some nodes for a while.
func (a *auditor) checkMemory() error {
	runtime.GC()
	kept := 0
	for _, n := range a.evicted {
		if n.Value() != nil {
			kept++
		}
	}
	if kept > len(a.evicted)/2 {
		return fmt.Errorf("the policy still holds %d of %d evicted nodes", kept, len(a.evicted))
	}
	return nil
}
