package serveflags

import (
	"fmt"
	"slices"
	"strings"

	"radish/internal/kvevents"
	"radish/radix"
	"radish/server"
)

func cacheFlags(o *server.Options) []flag {
	e := &o.Worker.Engine
	return []flag{
		{name: "disable-radix-cache", value: boolean(&o.Worker.Scheduler.DisableCache), help: "Keep no prefix beyond its request."},
		{name: "disable-hybrid-swa-memory", value: boolean(&e.DisableWindowSlots),
			help: "Keep every token's KV in window layers too. It takes more memory, and lets a prompt hit at any token."},
		{name: "page-size", initial: "1", value: count(&e.PageSize), help: "Tokens in a page. Hits are whole pages."},
		{name: "radix-eviction-policy", initial: "lru", value: choice(&o.Worker.Policy, "no policy has that name", radix.Policies()...),
			help: "What leaves a full cache first."},
		{name: "radix-eviction-policy-config", value: object(&o.Worker.PolicyConfig), checkedWith: "radix-eviction-policy", help: "The policy's parameters."},
		{name: "enable-hierarchical-cache", aliases: []string{"enable-hicache"}, value: boolean(&e.HostTier), help: "Move evicted KV to host memory, and back when it is wanted."},
		{name: "hicache-ratio", value: positive(&e.HostRatio), derived: "2, or what fits", help: "The host tier's size as a multiple of the pool."},
		{name: "hicache-size", value: nonNegative(&e.HostSizeGB), derived: "by the ratio", help: "The host tier's size in GB."},
		{name: "hicache-host-memory-fraction", value: fraction(new(float64)), noEffect: "--hicache-ratio or --hicache-size sizes the host tier"},
		{name: "hicache-write-policy", value: anyName(), noEffect: "KV moves to the host tier when it is evicted, and to the disk tier as soon as it is computed"},
		{name: "hicache-io-backend", value: anyName(), noEffect: "each device has one way to move KV"},
		{name: "hicache-mem-layout", value: anyName(), noEffect: "the host tier has one layout"},
		{name: "kv-events-config", value: kvEvents(&o.KVEvents),
			help: `Publish what enters and leaves the cache over ZMQ, as with {"publisher": "zmq", "endpoint": "tcp://*:5557"}.`},
		{name: "record-trace", value: text(&o.Trace.Path, "FILE"),
			help: "Append a line of lengths and keyed block hashes for each request, for radish replay. It holds no text."},
		{name: "record-trace-block-size", value: integer(&o.Trace.BlockTokens, 1, 1<<20), derived: "--page-size, or 16 if that is 1",
			help: "Tokens in a recorded block. A replay hits exactly as the server did only if this equals --page-size."},
	}
}

func otherCacheFlags() []flag {
	return slices.Concat(
		refused("there is no external cache; --hicache-storage-backend file keeps the cache on disk",
			options("unified-cache-external-linker-config", "lmcache-config-file", "flexkv-config-file"),
			switches("enable-unified-cache-external-linker", "enable-lmcache", "enable-flexkv")),
		noEffect("the disk tier has one layout, and computes what it cannot read",
			options("hicache-storage-prefetch-retry-poll-interval", "hicache-storage-prefetch-retry-max-attempts", "hicache-storage-key-scheme",
				"hicache-storage-head-partition", "hicache-storage-layer-partition", "unified-cache-external-linker-backend"),
			switches("enable-linker-mla-dedup")),
		refused("there is one prefix cache, and only its eviction policy can be replaced",
			options("radix-cache-backend")),
		refused("there are no sessions; send the whole conversation, and the cache finds its prefix",
			switches("enable-streaming-session", "enable-session-radix-cache")),
		noEffect("a reply stays in the cache until the eviction policy takes it",
			switches("strip-thinking-cache")),
		noEffect("the KV pool has one layout",
			switches("enable-page-major-kv-layout")),
		refused("load is not published over ZMQ; /v1/loads has it",
			option("load-publish-endpoint", "off"),
			switches("enable-forward-pass-metrics")),
		noEffect("/v1/loads always has the current load, and nothing else publishes it",
			options("load-snapshot-publish-interval", "forward-pass-metrics-worker-id", "forward-pass-metrics-ipc-name")),
	)
}

func kvEvents(to **kvevents.Config) value {
	var unknown []string
	v := parsedObject(func(text string) (err error) {
		*to, unknown, err = kvevents.ParseConfig(text)
		if err != nil {
			return fmt.Errorf("is not valid: %w", err)
		}
		return nil
	})
	v.notes = func() []string {
		var notes []string
		for _, key := range unknown {
			notes = append(notes, fmt.Sprintf("has the key %q, which has no effect here or in SGLang. Its keys are %s.",
				key, strings.Join(kvevents.ConfigKeys(), ", ")))
		}
		return notes
	}
	return v
}
