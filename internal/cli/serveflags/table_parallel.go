package serveflags

import (
	"slices"
	"time"

	"radish/internal/compute/shard"
	"radish/server"
)

const onlyRanks = "a model is divided only by --tp-size and --ep-size; for more capacity, run several servers behind a router"

func parallelFlags(o *server.Options) []flag {
	p := &o.Worker.Engine.Parallelism
	return []flag{
		{name: "tp-size", aliases: []string{"tensor-parallel-size"}, initial: "1", value: integer(&p.Ranks, 1, shard.MaxRanks),
			help: "How many GPUs compute the model together. Each is a rank, and holds a share of the weights and of the KV."},
		{name: "ep-size", aliases: []string{"expert-parallel-size", "ep"}, initial: "1", value: integer(&p.ExpertRanks, 1, shard.MaxRanks),
			help: "Into how many sets the ranks divide a layer's experts. It must divide --tp-size. If it is equal, each rank holds whole experts."},
		{name: "gpu-id-step", minor: true, initial: "1", value: integer(&p.GPUStep, 1, 1023), help: "The distance between the GPUs of two ranks, from --base-gpu-id on."},
		{name: "dist-timeout", initial: "300", value: seconds(&p.Timeout, time.Millisecond), help: "How long a rank waits for the others before it gives up."},
		{name: "dp-size", aliases: []string{"data-parallel-size"}, initial: "1", value: only(1, onlyRanks), help: "Only 1 is supported."},
		{name: "pp-size", aliases: []string{"pipeline-parallel-size"}, initial: "1", value: only(1, onlyRanks), help: "Only 1 is supported."},
	}
}

func otherParallelFlags() []flag {
	return slices.Concat(
		refused(onlyRanks,
			sizesOfOne("max-ep-size", "elastic-ep-initial-size",
				"dcp-size", "decode-context-parallel-size", "attn-dp-size", "attention-data-parallel-size",
				"attn-cp-size", "attention-context-parallel-size", "moe-dp-size", "moe-data-parallel-size", "moe-dense-tp-size",
				"dwdp-size", "dense-dwdp-size", "kda-dwdp-size", "shared-experts-dwdp-size", "shared-experts-tp-size", "lm-head-vp-size"),
			switches("enable-prefill-cp", "enable-kv-cache-sharding", "use-ray")),
		noEffect("ranks divide their work in one way",
			options("load-balance-method", "pp-max-micro-batch-size", "pp-async-batch-depth", "cp-strategy", "cp-kv-layout",
				"layernorm-sp-min-tokens", "tbo-token-distribution-threshold"),
			switches("enable-dp-attention", "enable-dp-attention-local-control-broadcast", "enable-dp-lm-head", "enable-dynamic-chunking",
				"enable-cp-decode-attn-tp", "enable-attn-tp-input-scattered", "enable-shared-experts-attn-tp", "enable-dense-mlp-attn-tp",
				"enable-layernorm-sp", "disable-attn-tp-gather", "enable-two-batch-overlap", "enable-single-batch-overlap",
				"enable-metrics-for-all-schedulers"),
			negatable("dcp-replicate-q-proj", "enable-tp-lm-head-all-to-all")),
		noEffect("ranks exchange their data in one way",
			options("nccl-port", "dcp-comm-backend", "boundary-reduction",
				"flashinfer-allreduce-fusion-backend"),
			switches("enable-p2p-check", "enable-nccl-nvls", "enable-symm-mem", "enable-torch-symm-mem", "enable-mscclpp", "pre-warm-nccl",
				"disable-custom-all-reduce", "enable-scattered-sconv", "enable-quant-communications",
				"enable-flashinfer-allreduce-fusion", "enforce-disable-flashinfer-allreduce-fusion",
				"enable-aiter-allreduce-fusion", "enable-rocm-allreduce-fusion",
				"disable-aiter-allreduce-fusion-in-prefill", "disable-aiter-allreduce-fusion-in-decode")),
		expertParallelFlags(),
		disaggregationFlags(),
	)
}

// sizesOfOne returns flags that count devices, for which 1 asks for nothing.
func sizesOfOne(names ...string) []flag {
	var flags []flag
	for _, name := range names {
		flags = append(flags, option(name, "1")...)
	}
	return flags
}

func expertParallelFlags() []flag {
	return slices.Concat(
		refused("each rank keeps a fixed set of experts, and sees every token",
			option("moe-a2a-backend", "none"),
			option("elastic-ep-backend", "none"),
			option("ep-num-redundant-experts", "0"),
			options("elastic-ep-join-mode"),
			switches("enable-eplb", "enable-elastic-expert-backup", "enable-waterfill")),
		noEffect("no tokens are sent to experts, and no experts move",
			options("deepep-mode", "deepep-v2-mode", "deepep-config", "deepep-dispatcher-output-dtype", "fuseep-mode",
				"flashinfer-a2a-dispatch-type", "ep-dispatch-algorithm", "init-expert-location", "mooncake-ib-device",
				"eplb-algorithm", "eplb-rebalance-num-iterations", "eplb-rebalance-layers-per-chunk", "eplb-min-rebalancing-utilization-threshold",
				"elastic-ep-join-rank-offset", "elastic-ep-scale-timeout", "elastic-ep-retiree-lifecycle"),
			switches("elastic-ep-reuse-cuda-graph", "disable-flashinfer-cutlass-moe-fp4-allgather")),
	)
}

func disaggregationFlags() []flag {
	return slices.Concat(
		refused("one server does both prefill and decode, in the same steps",
			option("disaggregation-mode", "null"),
			switches("enable-pd-role-switch", "enable-pdmux")),
		noEffect("prefill and decode are not disaggregated",
			options("disaggregation-transfer-backend", "disaggregation-bootstrap-port", "disaggregation-ib-device",
				"disaggregation-decode-retraction-backup", "disaggregation-decode-extra-slots", "disaggregation-decode-polling-interval",
				"disaggregation-decode-host-receive-threshold", "disaggregation-decode-allocation-policy",
				"disaggregation-decode-first-token-stream", "disaggregation-max-top-logprobs-num",
				"num-reserved-decode-tokens", "optimistic-prefill-attempts", "pdmux-config-path", "sm-group-num"),
			switches("disaggregation-decode-enable-radix-cache", "disaggregation-decode-radix-cache-prompt-only",
				"disaggregation-decode-enable-offload-kvcache", "disaggregation-enable-kv-checksum")),
	)
}
