package replay

import (
	"cmp"
	"errors"
	"fmt"
	"sync"

	"radish/bench/internal/childpolicy"
	"radish/kvpool"
	"radish/radix"
)

// unlimited, as a capacity, is a cache that never evicts.
const unlimited = 0

// boundlessTokens stands for it in a pool, which takes memory only for the pages that are used.
const boundlessTokens = 1 << 60

// setup is one replay's settings. Its zero value is a serial replay of LRU in an unlimited cache.
type setup struct {
	// policy is a registered name, beladyName or sglangName. newPolicy, if set, replaces the registry.
	policy, policyConfig string
	newPolicy            func() radix.Policy
	// policyLabel, unless empty, tells the setup from others of the same policy.
	policyLabel string
	// command is set if the policy is a child process.
	command *childpolicy.Command

	capacityTokens, hostTokens int
	// capacityLabel is the capacity as the user typed it, and capacityBytes is 0 unless that was in bytes.
	capacityLabel string
	capacityBytes int64
	model         modelSizes
	// cost is defaultCost if zero.
	cost Cost
	// scheduling is nil for a serial replay.
	scheduling *scheduling
	listeners  []radix.Listener
}

func (s *setup) label() string { return cmp.Or(s.policyLabel, s.policy) }

// run is one replay under way.
type run struct {
	*workload
	setup
	// child is nil unless the policy is a child process.
	child *childpolicy.Process
}

// replay scores one setup. It does not change the workload, so replays may run side by side.
func (w *workload) replay(s setup) (*result, error) {
	s.policy = cmp.Or(s.policy, "lru")
	s.cost = cmp.Or(s.cost, defaultCost)
	newPolicy, err := w.prepare(s)
	if err != nil {
		return nil, err
	}
	res := &result{
		Version: resultVersion, Trace: w.name, TraceSHA256: w.checksum, BlockSize: w.blockTokens, TimeScale: w.timeScale,
		Serial: s.scheduling == nil, Cost: s.cost, Scheduler: s.scheduling, Policy: s.policy, PolicyConfig: s.policyConfig,
		HostCapacityTokens: s.hostTokens, Requests: w.prompts, InputTokens: w.inputTokens, capacityLabel: s.capacityLabel,
		CapacityBytes: s.capacityBytes, Model: s.model, policyLabel: s.label(),
	}
	res.countPrompts(w)
	r := &run{workload: w, setup: s}
	if s.capacityTokens == unlimited {
		r.capacityTokens = boundlessTokens
	} else {
		res.CapacityTokens = new(s.capacityTokens)
	}
	if s.command != nil {
		r.child, err = s.command.Start(s.label(), childpolicy.Settings{
			Config: []byte(cmp.Or(s.policyConfig, "{}")), BlockTokens: w.blockTokens, CapacityTokens: res.CapacityTokens, HostTokens: s.hostTokens,
		})
		if err != nil {
			return nil, err
		}
		newPolicy = r.child.NewPolicy
	}
	r.newPolicy = func() radix.Policy { return watched{policy: newPolicy(), result: res} }

	switch {
	case s.scheduling != nil:
		err = r.full(res)
	case s.policy == sglangName:
		err = r.serialAsSGLang(res)
	default:
		r.serial(res)
	}
	if err := cmp.Or(r.child.Close(), err); err != nil {
		return nil, err
	}
	res.HitRate = float64(res.HitTokens) / float64(max(res.InputTokens, 1))
	return res, nil
}

// prepare checks a setup, and returns what makes its policy, unless a child process or the baseline does that.
func (w *workload) prepare(s setup) (func() radix.Policy, error) {
	caches := s.model.caches()
	leastTokens := (caches.ExtraPages(w.blockTokens) + 1) * w.blockTokens
	switch {
	case s.capacityTokens != unlimited && s.capacityTokens < leastTokens && (caches.Forgets() || s.capacityBytes > 0):
		return nil, fmt.Errorf("a capacity of %s is too small for one request of this model, which needs %s, or as much as %d tokens of KV",
			s.capacityLabel, kvpool.FormatBytes(int64(leastTokens)*s.model.SlotBytes), leastTokens)
	case s.capacityTokens != unlimited && s.capacityTokens < w.blockTokens:
		return nil, fmt.Errorf("a capacity of %d tokens does not hold one block of %d: --capacity-tokens counts tokens", s.capacityTokens, w.blockTokens)
	case s.hostTokens != 0 && s.hostTokens < w.blockTokens:
		return nil, fmt.Errorf("a host tier of %d tokens does not hold one block of %d", s.hostTokens, w.blockTokens)
	case s.scheduling != nil && s.scheduling.PageSize != 0 && w.blockTokens%s.scheduling.PageSize != 0:
		return nil, fmt.Errorf("--page-size %d does not divide the trace's blocks of %d tokens", s.scheduling.PageSize, w.blockTokens)
	case s.newPolicy != nil:
		return s.newPolicy, nil
	case s.command != nil && s.policyConfig != "" && !isJSONObject(s.policyConfig):
		return nil, fmt.Errorf("the policy %s: its config must be a JSON object", s.policy)
	case s.command != nil:
		return nil, nil
	case s.policy == beladyName && s.scheduling != nil:
		return nil, errors.New("belady needs --serial: it must know the order of admission beforehand")
	case s.policy == beladyName && caches.Forgets():
		return nil, errors.New("belady is no bound for a model with states or windows; the column of that name bounds a cache of KV alone")
	case s.policy == sglangName && (s.scheduling != nil || s.hostTokens > 0 || !caches.Forgets()):
		return nil, errors.New("sglang needs --serial, no host tier, and the --model-path of a model with states or windows; for others it is lru")
	case s.policy == sglangName:
		_, err := (&run{workload: w, setup: s}).newSGLangCache()
		return nil, err
	case s.policy == beladyName:
		oracle := sync.OnceValue(func() *oracle { return newOracle(w) })
		return func() radix.Policy { return &belady{oracle: oracle()} }, nil
	}
	_, err := radix.NewPolicy(s.policy, []byte(s.policyConfig))
	return func() radix.Policy {
		policy, err := radix.NewPolicy(s.policy, []byte(s.policyConfig))
		if err != nil {
			panic(fmt.Errorf("replay: the policy %q was made once, and then failed: %w", s.policy, err))
		}
		return policy
	}, err
}
