package render

import (
	"time"

	"radish/internal/wire"
	"radish/server/internal/detok"
	"radish/server/internal/reply"
)

// openMeta opens a choice's meta_info object and writes all but its logprobs. isFirst says that the client
// has had nothing of the choice before.
func openMeta(b []byte, id string, c *detok.Choice, isFirst bool) []byte {
	prompt := c.Prompt
	b = appendString(b, `,"meta_info":{"id":`, id)
	b = append(b, `,"finish_reason":`...)
	b = appendNativeFinish(b, c)
	b = appendInt(b, `,"prompt_tokens":`, len(prompt.IDs))
	b = appendInt(b, `,"completion_tokens":`, len(c.IDs))
	b = appendInt(b, `,"reasoning_tokens":`, c.ReasoningTokens())
	b = appendInt(b, `,"cached_tokens":`, prompt.Cache.CachedTokens)
	b = appendCacheDetails(b, `,"cached_tokens_details":`, prompt.Cache)
	b = appendCacheMiss(b, `,"cache_miss":`, prompt.Cache)
	b = appendInt(b, `,"num_retractions":`, c.Retractions)
	b = append(b, `,"weight_version":"default","dp_rank":null`...)
	if !c.Admitted.IsZero() {
		b = appendSeconds(b, `,"queue_time":`, c.QueueTime)
		b = appendUnix(b, `,"forward_entry_time":`, c.Admitted)
	}
	if len(c.IDs) > 0 {
		b = appendUnix(b, `,"prefill_finished_time":`, c.FirstToken)
	}
	if isFirst {
		b = appendUnix(b, `,"response_sent_to_client_ts":`, time.Now())
	}
	if !c.Done {
		return b
	}
	b = appendWeightVersions(b, len(c.IDs))
	if c.Speculation.Verifications > 0 {
		b = appendSpeculation(append(b, ','), c)
	}
	b = appendUnix(b, `,"request_received_ts":`, prompt.Arrival)
	b = appendUnix(b, `,"api_server_dispatch_finish_ts":`, prompt.Submitted)
	b = appendUnix(b, `,"request_finished_ts":`, c.Finished)
	b = appendSeconds(b, `,"e2e_latency":`, c.Finished.Sub(prompt.Arrival))
	if len(c.IDs) > 0 {
		b = appendSeconds(b, `,"first_token_latency":`, c.FirstToken.Sub(prompt.Arrival))
	}
	if decoding := c.Finished.Sub(c.FirstToken); len(c.IDs) > 1 && decoding > 0 {
		b = appendFloat(b, `,"decode_throughput":`, float64(len(c.IDs)-1)/decoding.Seconds(), 32)
	}
	return b
}

func appendWeightVersions(b []byte, tokens int) []byte {
	b = appendInt(b, `,"weight_versions":[{"version":"default","start":0,"end":`, tokens)
	return append(b, "}]"...)
}

// appendNativeFinish writes finish_reason in /generate's form.
func appendNativeFinish(b []byte, c *detok.Choice) []byte {
	switch {
	case !c.Done:
		return append(b, "null"...)
	case c.End.Reason == reply.FinishStop:
		b = appendMatched(b, `{"type":"stop","matched":`, c)
		return append(b, '}')
	case c.End.Reason == reply.FinishLength:
		b = appendInt(b, `{"type":"length","length":`, len(c.IDs))
		return append(b, '}')
	case c.Admitted.IsZero():
		return append(b, `{"type":"abort","message":"Abort in waiting queue"}`...)
	}
	return append(b, `{"type":"abort","message":"Aborted","status_code":null,"err_type":null}`...)
}

// appendMatched writes the string or token that ended a choice, or null.
func appendMatched(b []byte, prefix string, c *detok.Choice) []byte {
	switch {
	case !c.Done || c.End.Reason != reply.FinishStop:
		return appendNull(b, prefix)
	case c.End.StopText != "":
		return appendString(b, prefix, c.End.StopText)
	}
	return appendInt(b, prefix, c.IDs[len(c.IDs)-1])
}

func appendCacheDetails(b []byte, prefix string, cache wire.Admission) []byte {
	b = append(b, prefix...)
	b = appendInt(b, `{"device":`, cache.CachedTokens-cache.HostTokens-cache.DiskTokens)
	b = appendInt(b, `,"host":`, cache.HostTokens)
	if cache.HasDisk {
		b = appendInt(b, `,"storage":`, cache.DiskTokens)
		b = append(b, `,"storage_backend":"file"`...)
	}
	return append(b, '}')
}

func appendCacheMiss(b []byte, prefix string, cache wire.Admission) []byte {
	b = append(b, prefix...)
	if cache.Miss == wire.MissNone {
		return append(b, "null"...)
	}
	b = appendString(b, `{"reason":`, cache.Miss.String())
	b = appendInt(b, `,"at_token":`, cache.MissAt)
	return append(b, '}')
}
