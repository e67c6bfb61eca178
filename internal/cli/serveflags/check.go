package serveflags

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"radish/server"
)

// checkCombinations settles what depends on more than one flag.
func (p *parser) checkCombinations(o *server.Options) {
	e := &o.Worker.Engine
	if e.KVCacheDType == "bf16" || e.KVCacheDType == "bfloat16" {
		if e.DType != "auto" && e.DType != "bfloat16" {
			p.report(fmt.Errorf("--kv-cache-dtype bf16 conflicts with --dtype %s: a KV cache in 16 bits has the type of the weights", e.DType))
		}
		e.DType = "bfloat16"
	}
	if e.AllowNondeterministic && o.Settings["enable_deterministic_inference"] == true {
		p.report(errors.New("--allow-nondeterministic conflicts with --enable-deterministic-inference: drop one"))
	}
	if o.Trace.BlockTokens != 0 && o.Trace.Path == "" {
		p.report(errors.New("--record-trace-block-size needs --record-trace"))
	}
	if o.Worker.Scheduler.RetractByPriority && !o.Worker.Scheduler.Priorities {
		p.report(errors.New("--retraction-policy priority needs --enable-priority-scheduling"))
	}
	if err := e.CheckNodes(); err != nil {
		p.report(err)
	}
	p.settleSpeculation(o)
}

// checkWithOwners has the packages that own the options check them. Those stop at their first
// mistake, so if there is one, each stored flag is checked by itself to find the others.
func (p *parser) checkWithOwners(o *server.Options, stored map[string][]string) {
	first := ownersCheck(o)
	if first == nil {
		return
	}
	p.report(first)
	for _, f := range p.flags {
		if _, isStored := stored[f.name]; !isStored {
			continue
		}
		var alone server.Options
		fresh := newParser(table(&alone))
		for _, name := range []string{f.checkedWith, f.name} {
			if texts, isStored := stored[name]; isStored {
				_, _ = fresh.byName[name].apply(texts, true) // It has succeeded once.
			}
		}
		err := ownersCheck(&alone)
		if err != nil && !p.isReported(err) {
			p.report(err)
		}
	}
}

func ownersCheck(o *server.Options) error {
	return cmp.Or(o.Worker.Validate(), o.Routes.Check(), o.Metrics.Check())
}

func (p *parser) isReported(err error) bool {
	return slices.ContainsFunc(p.mistakes, func(reported error) bool { return reported.Error() == err.Error() })
}
