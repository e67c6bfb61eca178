package run

import (
	"context"

	"radish/bench/internal/client"
	"radish/bench/internal/record"
)

// fillAcceptLength records the tokens that a step gave a request on a server that drafts, and says what distorts that.
func (r *runner) fillAcceptLength(ctx context.Context, phases []phase) {
	if !r.client.Speculates() {
		return
	}
	var verifications, kept int
	for _, p := range phases {
		verifications += p.ended.Verifications - p.primed.Verifications
		kept += p.ended.KeptDrafts - p.primed.KeptDrafts
	}
	if verifications > 0 {
		r.record.AcceptLength = new(float64(verifications+kept) / float64(verifications))
	} else if r.client.Server.Kind == client.SGLang {
		r.record.AcceptLength = r.client.AcceptLength(ctx)
		r.notice("the acceptance length is SGLang's mean, which also counts requests from before the run")
	}

	if r.Workload.IsMadeUp() {
		r.notice("the server drafts tokens, and replies to random prompts are unlike real ones and often repeat themselves, " +
			"which distorts the acceptance length and the speed: use --dataset-name natural")
	}
	if r.Protocol == record.Warm || r.Protocol == record.AsIs {
		r.notice("the server drafts tokens, and a drafter that has seen a prompt before may know its reply, " +
			"which distorts the acceptance length and the speed: use --cache-protocol cold")
	}
}
