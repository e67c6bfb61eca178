package serveflags

import (
	"slices"

	"radish/internal/model"
	"radish/server"
)

func deviceFlags(o *server.Options) []flag {
	e := &o.Worker.Engine
	var graphs string
	return []flag{
		{name: "device", initial: "auto", value: choice(&e.Device, "the back ends are CUDA and the CPU", "auto", "cuda", "cpu"),
			help: "Where the model runs. With auto, on a GPU if there is one."},
		{name: "base-gpu-id", initial: "0", value: integer(&e.GPU, 0, 1023), help: "Which GPU to use, or the first of several."},
		{name: "threads", value: integer(&e.Threads, 1, 4096), derived: "one for each core", help: "Compute threads on the CPU. Ranks divide them."},
		{name: "cpu-float32", value: boolean(&e.CPUFloat32),
			help: "Keep activations in float32 on the CPU. It is slower, and gives the same bits on every x86 processor."},
		{name: "dtype", initial: "auto", value: choice(&e.DType, "what is not quantised is kept in 16 bits", "auto", "bfloat16", "float16", "half"),
			help: "The type of the weights and the KV cache, where they are not quantised."},
		{name: "kv-cache-dtype", initial: "auto", value: choice(&e.KVCacheDType, "KV is kept in 16 bits or in E4M3", "auto", "bf16", "bfloat16", model.FP8KV),
			help: "The type of the KV cache. auto is FP8 if the checkpoint asks for it, and otherwise --dtype. bf16 implies --dtype bfloat16."},
		{name: "mem-fraction-static", value: fraction(&e.MemFraction), derived: "from the device",
			help: "The share of the device's memory for the weights and the KV pool."},
		{name: "max-total-tokens", value: size(&e.MaxTotalTokens), derived: "from the device",
			help: "Slots in the KV pool. On a GPU it can only lower the pool; on the CPU it can also raise it."},
		{name: "disable-cuda-graph", value: boolean(&e.DisableGraphs), help: "Launch each kernel of a step by itself."},
		{name: "disable-decode-cuda-graph", minor: true, value: whenOn(func() { e.DisableGraphs = true }), help: "The same as --disable-cuda-graph."},
		{name: "cuda-graph-backend-decode", minor: true, derived: "full", help: "With disabled, the same as --disable-cuda-graph. The other two are alike.",
			value: choice(&graphs, "", "full", "breakable", "disabled").then(func() { e.DisableGraphs = e.DisableGraphs || graphs == "disabled" })},
		{name: "disable-cublaslt", minor: true, value: boolean(&e.DisableCublasLt), help: "Compute every matrix product with Radish's own kernel."},
		{name: "allow-nondeterministic", value: boolean(&e.AllowNondeterministic),
			help: "Take a GPU's fastest matrix products even if a token's logits then depend on its batch."},
		{name: "enable-deterministic-inference", value: anySwitch(), noEffect: "results are the same in any batch, cached or not, by default"},
		{name: "cuda-graph-max-bs-decode", value: anyCount(), noEffect: "graphs are captured for the batch sizes that gain from them"},
		{name: "attention-backend", value: anyName(), noEffect: "each device has one attention kernel"},
	}
}

func otherDeviceFlags() []flag {
	return slices.Concat(
		noEffect("each device has its own kernels, with none to choose between",
			options("decode-attention-backend", "prefill-attention-backend", "sampling-backend", "bf16-gemm-backend",
				"triton-attention-num-kv-splits", "triton-attention-split-tile-size"),
			switches("enable-lean-attention", "triton-attention-reduce-in-fp32", "disable-flashinfer-autotune", "enable-amd-monokernel",
				"enable-nvidia-megakernel", "mlx-enable-sampling"),
			negatable("enable-fused-qk-norm-rope", "enable-tf32-matmul"),
			lists("flashinfer-autotune-skip-ops", "monokernel-backend")),
		noEffect("logits are always computed in float32",
			switches("enable-fp32-lm-head")),
		noEffect("Radish decides which steps run as graphs, and --disable-cuda-graph turns all of them off",
			options("cuda-graph-config", "cuda-graph-backend-prefill", "cuda-graph-max-bs-prefill", "cuda-graph-max-seq-len-prefill",
				"cuda-graph-prefill-max-context", "context-bucket", "cuda-graph-persistence", "cuda-graph-persistence-config"),
			switches("disable-prefill-cuda-graph", "disable-cuda-graph-padding", "enable-profile-cuda-graph", "debug-cuda-graph"),
			lists("cuda-graph-bs-decode", "cuda-graph-bs-prefill")),
		noEffect("Radish uses neither Python nor PyTorch",
			options("torch-compile-max-bs", "gc-warning-threshold-secs", "gc-freeze-on-idle-secs"),
			switches("enable-torch-compile", "enable-torch-compile-debug-mode", "enable-cudagraph-gc"),
			lists("gc-threshold")),
		noEffect("processes are not bound to a NUMA node; start the server under numactl",
			lists("numa-node")),
		refused("all weights stay on the device",
			option("cpu-offload-gb", "0"),
			option("offload-group-size", "-1")),
		noEffect("no weights are offloaded",
			options("offload-num-in-group", "offload-prefetch-step", "offload-mode")),
		refused("tensors are not dumped, marked or watched; radish doctor checks the kernels",
			option("kv-canary", "none"),
			option("kv-canary-real-data", "none"),
			option("kv-canary-sweep-interval", "0"),
			options("debug-tensor-dump-output-folder", "debug-tensor-dump-input-file", "msprobe-dump-config"),
			switches("enable-layerwise-nvtx-marker"),
			lists("debug-tensor-dump-layers")),
	)
}
