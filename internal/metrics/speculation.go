package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"radish/internal/wire"
)

// Acceptance counts decode steps under speculation, one for each request, and their drafts.
type Acceptance struct{ Verifications, Drafts, KeptDrafts int64 }

// Length is the tokens that a verification gave on average, or 0 if there was none.
func (a Acceptance) Length() float64 {
	return float64(a.Verifications+a.KeptDrafts) / float64(max(a.Verifications, 1))
}

// Rate is the share of the drafts that were kept.
func (a Acceptance) Rate() float64 { return float64(a.KeptDrafts) / float64(max(a.Drafts, 1)) }

// Acceptance returns the counts since the server started.
func (s *State) Acceptance() Acceptance { return Acceptance{s.Verifications, s.Drafts, s.KeptDrafts} }

// acceptanceWindow is an Acceptance of the last minute.
type acceptanceWindow struct{ verifications, drafts, keptDrafts window }

func (w *acceptanceWindow) add(at time.Duration, before, after *wire.Stats) {
	w.verifications.add(at, after.Verifications-before.Verifications)
	w.drafts.add(at, after.Drafts-before.Drafts)
	w.keptDrafts.add(at, after.KeptDrafts-before.KeptDrafts)
}

func (c *schedulerCollector) recentAcceptance() Acceptance {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Since(c.start)
	w := &c.acceptance
	return Acceptance{w.verifications.sum(now, 60), w.drafts.sum(now, 60), w.keptDrafts.sum(now, 60)}
}

func (c *schedulerCollector) addSpeculation(front, ranked prometheus.Labels) {
	gauge := func(name, help string, value func(*State) float64) {
		c.series = append(c.series, derived{prometheus.NewDesc("sglang:"+name, help, nil, ranked), prometheus.GaugeValue, value})
	}
	gauge("spec_accept_length", "Tokens for each verification in the last minute.", func(*State) float64 { return c.recentAcceptance().Length() })
	gauge("spec_accept_rate", "Share of the last minute's drafts that were kept.", func(*State) float64 { return c.recentAcceptance().Rate() })
	gauge("spec_num_steps", "The most drafts of one request in a step.", func(s *State) float64 { return float64(s.Info.MaxDrafts) })
	gauge("spec_num_draft_tokens", "The most rows of one request in a verification.", func(s *State) float64 {
		if s.Info.MaxDrafts == 0 {
			return 0
		}
		return float64(s.Info.MaxDrafts + 1)
	})

	counter := func(name, help string, value func(*State) int64) {
		c.series = append(c.series, derived{prometheus.NewDesc(name, help, nil, front), prometheus.CounterValue, func(s *State) float64 { return float64(value(s)) }})
	}
	counter("sglang:spec_verify_calls_total", "Decode steps of each request under speculation, with drafts or not.", func(s *State) int64 { return s.Verifications })
	counter("radish_drafts_total", "Draft tokens that were verified.", func(s *State) int64 { return s.Drafts })
	counter("radish_drafts_kept_total", "Draft tokens that were kept.", func(s *State) int64 { return s.KeptDrafts })
}
