package replay

import (
	"time"

	"radish/radix"
)

// watched times a policy and counts its faults.
type watched struct {
	policy radix.Policy
	result *result
	// onHost marks the policy of the host tier.
	onHost bool
}

func (w watched) Observe(e radix.Event) {
	defer w.charge(time.Now())
	w.policy.Observe(e)
}

func (w watched) Victim(now time.Duration) (*radix.Node, int) {
	defer w.charge(time.Now())
	n, maxTokens := w.policy.Victim(now)
	if n == nil || w.onHost && !n.EvictableOnHost() || !w.onHost && !n.Evictable() {
		w.result.BadVictims++
	}
	return n, maxTokens
}

func (w watched) ShouldStore(tier radix.Tier, n *radix.Node, now time.Duration) bool {
	filter, ok := w.policy.(radix.StoreFilter)
	if !ok {
		return true
	}
	defer w.charge(time.Now())
	return filter.ShouldStore(tier, n, now)
}

func (w watched) HostPolicy() radix.Policy {
	evictor, ok := w.policy.(radix.HostEvictor)
	if !ok {
		return nil
	}
	policy := evictor.HostPolicy()
	if policy == nil {
		return nil
	}
	return watched{policy: policy, result: w.result, onHost: true}
}

// charge takes the time elapsed, since reading a thread's CPU clock would cost more than most calls.
func (w watched) charge(start time.Time) { w.result.PolicyCPUSeconds += time.Since(start).Seconds() }
