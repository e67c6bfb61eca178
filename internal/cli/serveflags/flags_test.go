package serveflags

import (
	"encoding/json"
	"errors"
	goflag "flag"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"radish/server"
)

var update = goflag.Bool("update", false, "rewrite docs/flags.md")

func parse(line string) (*Result, error) { return Parse(strings.Fields("--model m " + line)) }

func mustParse(t *testing.T, line string) server.Options {
	t.Helper()
	result, err := parse(line)
	if err != nil {
		t.Fatalf("%s: %v", line, err)
	}
	return result.Options
}

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "flags.yaml")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestManualIsCurrent(t *testing.T) {
	const path = "../../../docs/flags.md"
	if *update {
		if err := os.WriteFile(path, []byte(Manual()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if page, err := os.ReadFile(path); err != nil || string(page) != Manual() {
		t.Errorf("docs/flags.md is stale (%v): run go test ./internal/cli/serveflags -update", err)
	}
}

// The flags of SGLang that most commands use, each with a value that it would take.
const (
	working = `model-path=m model=m tokenizer-path=t served-model-name=n host=0.0.0.0 port=1 api-key=k admin-api-key=a ssl-keyfile=f
		ssl-certfile=f context-length=8k dtype=half kv-cache-dtype=bf16 load-format=dummy revision=r download-dir=d device=cpu base-gpu-id=1
		random-seed=0 tp-size=2 ep-size=1 gpu-id-step=2 dist-timeout=60 dp-size=1 pp-size=1 tensor-parallel-size=1 data-parallel-size=1 pipeline-parallel-size=1
		mem-fraction-static=0.8 max-total-tokens=4096 max-running-requests=8 max-queued-requests=8 chunked-prefill-size=-1
		prefill-max-requests=1 schedule-policy=dfs-weight schedule-conservativeness=0.3 retraction-policy=length enable-priority-scheduling
		schedule-low-priority-values-first priority-scheduling-preemption-threshold=0 page-size=64 disable-radix-cache
		radix-eviction-policy=lru radix-eviction-policy-config={} disable-overlap-schedule disable-cuda-graph enable-hierarchical-cache
		hicache-host-memory-mode=cache hicache-storage-backend=file hicache-storage-prefetch-policy=timeout hicache-storage-backend-extra-config={}
		hicache-ratio=2 hicache-size=0 bucket-time-to-first-token=1 bucket-inter-token-latency=1
		bucket-e2e-request-latency=1 extra-metric-labels={} chat-template=f default-chat-template-kwargs={} reasoning-parser=qwen3
		tool-call-parser=qwen25 sampling-defaults=openai preferred-sampling-params={} stream-interval=2 incremental-streaming-output
		stream-response-default-include-usage allow-auto-truncate log-level=warning log-requests log-requests-level=0
		decode-log-interval=1 watchdog-timeout=0.5 kv-events-config={} log-level-http=warning enable-hicache is-embedding enable-response-store
		nnodes=1 node-rank=0 tokenizer-mode=auto quantization=unquant quantization=int4 kv-cache-dtype=fp8_e4m3 speculative-algorithm=NONE cpu-offload-gb=0.0 enable-lora=false
		skip-tokenizer-init=false json-model-override-args={} enable-strict-thinking=false disaggregation-mode=null disable-hybrid-swa-memory`
	idle = `trust-remote-code max-prefill-tokens=16Ki enable-mixed-chunk prefill-decode-interval=0 sleep-on-idle cuda-graph-max-bs-decode=8
		attention-backend=fa3 grammar-backend=xgrammar enable-deterministic-inference hicache-host-memory-fraction=0.8
		hicache-write-policy=write_back hicache-io-backend=direct hicache-mem-layout=page_first
		enable-metrics enable-cache-report skip-server-warmup sampling-backend=pytorch enable-torch-compile nccl-port=1 no-enable-tf32-matmul
		max-mamba-cache-size=8 mamba-ssm-dtype=bfloat16 mamba-radix-cache-strategy=extra_buffer swa-full-tokens-ratio=0.5`
	unsupported = `quantization=bitsandbytes dtype=float32 kv-cache-dtype=fp8_e5m2 load-format=gguf device=npu dp-size=2 pp-size=2 schedule-policy=hrrn
		schedule-policy=priority hicache-storage-backend=mooncake
		skip-tokenizer-init moe-dp-size=2 tokenizer-mode=slow speculative-algorithm=EAGLE3 speculative-eagle-topk=4 speculative-accept-threshold-acc=0.5 enable-lora lora-paths
		disable-normalize-embedding json-model-override-args={"a":1} model-checksum
		enable-strict-thinking disaggregation-mode=decode cpu-offload-gb=4 radix-eviction-policy=joint_lru`
)

var refusal = regexp.MustCompile(`is not supported( except as ".*")?: \S+ \S+`)

func TestCommonFlagsWorkOrSayWhyNot(t *testing.T) {
	for arg := range strings.FieldsSeq(working) {
		if result, err := parse("--" + arg); err != nil || len(result.Notes) > 0 {
			t.Errorf("--%s should work: %+v, %v", arg, result, err)
		}
	}
	for arg := range strings.FieldsSeq(idle) {
		name, _, _ := strings.Cut(arg, "=")
		if result, err := parse("--" + arg); err != nil || len(result.Notes) != 1 || !strings.HasPrefix(result.Notes[0], "--"+name+" has no effect here: ") {
			t.Errorf("--%s should give one note: %+v, %v", arg, result, err)
		}
	}
	for arg := range strings.FieldsSeq(unsupported) {
		name, _, _ := strings.Cut(arg, "=")
		if _, err := parse("--" + arg); err == nil || !strings.HasPrefix(err.Error(), "--"+name+" ") || !refusal.MatchString(err.Error()) {
			t.Errorf("--%s should be refused with a reason: %v", arg, err)
		}
	}
}

func TestValuesReachTheirOptions(t *testing.T) {
	o := mustParse(t, `--tp 1 --mem-frac 0.5 --context-len=32Ki --max-total-tokens 25.6k --chunked-prefill-size -1 --port 1 --port 2
		--api-key a --api-key b --bucket-time 9 --bucket-time 0.5 1 --drain-timeout 1m --watchdog-timeout 2.5 --random-seed -1
		--kv-cache-dtype bf16 --log-format json --enable-priority --retraction-policy priority --disable-radix-cache=false`)
	e, s := o.Worker.Engine, o.Worker.Scheduler
	got := []any{e.MemFraction, e.ContextTokens, e.MaxTotalTokens, e.ChunkTokens, o.Port, o.APIKeys, o.Metrics.FirstTokenBuckets,
		o.DrainTimeout, o.Link.WatchdogTimeout, s.Seed, e.DType, o.Worker.Log.JSON, s.RetractByPriority, s.DisableCache}
	want := []any{0.5, 32768, 25600, -1, 2, []string{"a", "b"}, []float64{0.5, 1},
		time.Minute, 2500 * time.Millisecond, ^uint64(0), "bfloat16", true, true, false}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
	e = mustParse(t, "--quantization int8 --kv-cache-dtype fp8_e4m3 --dtype half").Worker.Engine
	if e.Quantization != "int8" || e.KVCacheDType != "fp8_e4m3" || e.DType != "half" {
		t.Errorf("the engine's options are %+v", e)
	}
	if o := mustParse(t, "--schedule-conservativeness 0"); o.Worker.Scheduler.Conservativeness <= 0 || o.Worker.Scheduler.Conservativeness > 1e-9 {
		t.Errorf("0 became %v", o.Worker.Scheduler.Conservativeness)
	}
	for _, line := range []string{"--disable-decode-cuda-graph", "--cuda-graph-backend-decode disabled", "--disable-cuda-graph --cuda-graph-backend-decode full"} {
		if !mustParse(t, line).Worker.Engine.DisableGraphs {
			t.Errorf("%s leaves graphs on", line)
		}
	}
	o = mustParse(t, "--disable-priority-preemption --priority-scheduling-preemption-threshold 3")
	if threshold := o.Worker.Scheduler.PreemptionThreshold; threshold <= math.MaxInt32-math.MinInt32 {
		t.Errorf("two priorities can differ by more than the threshold, %d", threshold)
	}
	if result, err := Parse([]string{"some/model", "--port", "1"}); err != nil || result.Options.ModelPath != "some/model" {
		t.Errorf("a model as the first argument: %v", err)
	}
}

func TestMistakesAreAnsweredWithTheRemedy(t *testing.T) {
	for line, want := range map[string]string{
		"--disable-radix-attention":           "use --disable-radix-cache",
		"--gpu-memory-utilization=0.9":        "use --mem-fraction-static",
		"--schedule-polcy lpm":                "did you mean --schedule-policy?",
		"--page_size 2":                       "did you mean --page-size?",
		"--enable-warp-drive":                 "--help lists",
		"--ssl- x":                            "--ssl-certfile, --ssl-keyfile",
		"-port 1":                             "two dashes",
		"--port":                              "--port needs a value",
		"--port --host h":                     "--port needs a value",
		"--port 65536":                        "from 0 to 65535",
		"--port 1 2":                          "follows --port",
		"--mem-fraction-static 1.5":           "at most 1",
		"--mem-fraction-static NaN":           "at most 1",
		"--context-length 8K":                 "k, M, G",
		"--context-length 1.5Ki":              "k, M, G",
		"--context-length 0":                  "at least 1",
		"--chunked-prefill-size 0":            "or -1",
		"--watchdog-timeout 0":                "at least 0.001",
		"--drain-timeout -1":                  "at least 0",
		"--extra-metric-labels {\"a\":1}":     "object of strings",
		"--tool-call-parser pythonic":         "hermes",
		"--reasoning-parser step3":            "qwen3",
		`--preferred-sampling-params {"n":0}`: "n must be",
		"--preferred-sampling-params [1]":     "JSON object",
		"--radix-eviction-policy oldest":      "lru",
		"--kv-cache-dtype bf16 --dtype half":  "conflicts",
		"--retraction-policy priority":        "--enable-priority-scheduling",
		"--allow-nondet --enable-determinist": "conflicts",
		"--config /no/such/file":              "no such file",
		"--model=":                            "--model-path is empty",
	} {
		if _, err := parse(line); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q in it", line, err, want)
		}
	}
	if _, err := Parse(nil); err == nil || !strings.Contains(err.Error(), "--model-path is required") {
		t.Errorf("no arguments: %v", err)
	}
}

func TestOneAttemptShowsEveryMistake(t *testing.T) {
	file := writeFile(t, "prot: 1\nhost: [a]\nstream-interval: 0")
	_, err := Parse(strings.Fields(`--warp-drive on 9 --nnodes 2 --port 70000 --enable-lora --threads --retraction-policy priority
		--tool-call-parser no-such-tools --reasoning-parser no-such-reasoning --page-size 1000000 --bucket-e2e-request-latency 2 1
		--extra-metric-labels {"le":"x"} --log-level loud --dtype float32 --kv-cache-dtype bf16 --sampling-backend pytorch
		--radix-eviction-policy slru --radix-eviction-policy-config {"protected_threshold":3} --config ` + file))
	var mistakes Errors
	if !errors.As(err, &mistakes) {
		t.Fatalf("got %v", err)
	}
	wanted := []string{"--warp-drive", "--nnodes", "--port", "--enable-lora", "--threads", "--retraction-policy", "no-such-tools",
		"no-such-reasoning", "--page-size", "--bucket-e2e-request-latency", "--extra-metric-labels", "--log-level", "--dtype",
		"line 1", "line 2", "--stream-interval", "--model-path"}
	for _, want := range wanted {
		if !strings.Contains(err.Error(), want) {
			t.Errorf("%s is not reported", want)
		}
	}
	if len(mistakes) != len(wanted) {
		t.Errorf("%d mistakes are reported, want %d:\n%v", len(mistakes), len(wanted), err)
	}
}

func TestAnUnknownKeyOfKVEventsGetsANote(t *testing.T) {
	result, err := parse(`--kv-events-config {"enable_kv_cache_events":true,"publisher":"zmq","endpoint":"tcp://127.0.0.1:5557","topic":"kv@a@b"}`)
	if err != nil {
		t.Fatal(err)
	}
	if config := result.Options.KVEvents; config == nil || config.Topic != "kv@a@b" {
		t.Errorf("config %+v", config)
	}
	if len(result.Notes) != 1 || !strings.Contains(result.Notes[0], `--kv-events-config has the key "enable_kv_cache_events", which has no effect`) {
		t.Errorf("notes %q", result.Notes)
	}
}

func TestAFileMaySpellOutWhatIsOff(t *testing.T) {
	result, err := parse("--config " + writeFile(t, `
enable-lora: false
enable_torch_compile: false
lora-paths: []
json-model-override-args: {}
speculative-algorithm: null
ssl-keyfile-password:
prompt-tokens-buckets: [default]
uvicorn-access-log-exclude-prefixes: []
`))
	if err != nil || len(result.Notes) > 0 {
		t.Errorf("got %+v, %v", result, err)
	}
	if _, err := parse("--config " + writeFile(t, "lora-paths: [{lora_name: a, lora_path: b}]")); err == nil || !refusal.MatchString(err.Error()) {
		t.Errorf("a list of adapters: %v", err)
	}
}

func TestKeysAreNeverQuoted(t *testing.T) {
	const key = "s3cret"
	for _, args := range [][]string{
		{"--api-ky=" + key}, {"--api-ky", key}, {"--api-key", "a", key}, {"-api-key=" + key}, {"--api-key " + key}, {"--api-key" + key}, {"--a=" + key},
		{"--ssl-keyfile-password", key}, {"--ssl-keyfile-password" + key}, {"--watermark-config", key}, {"--lmcache-config-file", key},
		{"--config", writeFile(t, "api-key: *"+key)}, {"--config", writeFile(t, "api-key:"+key)}, {"--config", writeFile(t, "admin-api-key: ["+key+"]")},
	} {
		if _, err := Parse(append([]string{"m"}, args...)); err == nil || strings.Contains(err.Error(), key) {
			t.Errorf("%q: %v", args, err)
		}
	}
	o := mustParse(t, "--api "+key+" --config "+writeFile(t, "admin_api_key: "+key+"2"))
	shown, err := json.Marshal([]any{o.Settings, o.LaunchCommand, o.Worker})
	if err != nil || strings.Contains(string(shown), key) || o.AdminKey != key+"2" {
		t.Errorf("admin key %q; shown (%v): %s", o.AdminKey, err, shown)
	}
}

func TestCommandLineOverridesFileOverridesEnvironment(t *testing.T) {
	t.Setenv("RADISH_API_KEY", "from-env")
	t.Setenv("RADISH_ADMIN_API_KEY", "admin")
	path := writeFile(t, "\ufeff"+`# A comment
port: &n 1
page_size: *n
host: example
revision: 007
download-dir:
api-key: [a, b]
disable-radix-cache: true
log-requests: no
bucket-e2e-request-latency: [1, 2.5]
default-chat-template-kwargs: {enable_thinking: false}
---
`)
	o := mustParse(t, "--port 2 --config "+path)
	got := []any{o.Port, o.Worker.Engine.PageSize, o.Host, o.Revision, o.APIKeys, o.AdminKey, o.Worker.Scheduler.DisableCache, o.Routes.LogRequests,
		o.Metrics.EndToEndBuckets, o.Routes.DefaultChatTemplateKwargs}
	want := []any{2, 1, "example", "007", []string{"a", "b"}, "admin", true, false, []float64{1, 2.5}, `{"enable_thinking":false}`}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
	if keys := mustParse(t, "--api-key c --config "+path).APIKeys; !slices.Equal(keys, []string{"c"}) {
		t.Errorf("keys %v", keys)
	}
}

func TestBadFileNamesItsLine(t *testing.T) {
	for content, want := range map[string]string{
		"port: 1\nprot: 2":            "line 2: there is no flag --prot",
		"port: 1\nport: 2":            "line 2: port is set twice",
		"port: [1]":                   "line 1: port takes one value",
		"config: other.yaml":          "cannot name another",
		"api-key:":                    "api-key is empty",
		"- port":                      "must map",
		"port: 1\n\thost: h":          "line 2",
		"port: 1\n---\nhost: h":       "more than one",
		"gpu-memory-utilization: 0.9": "--mem-fraction-static",
	} {
		if _, err := parse("--config " + writeFile(t, content)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q in it", content, err, want)
		}
	}
}

func TestHelpShowsEveryRowWithItsDefault(t *testing.T) {
	if _, err := parse("--port -h"); !errors.Is(err, ErrHelp) {
		t.Errorf("-h: %v", err)
	}
	help := strings.Join(strings.Fields(Help()), " ")
	for name, f := range newParser(table(&server.Options{})).byName {
		if f.value.set != nil && !strings.Contains(help, "--"+name) {
			t.Errorf("--%s is missing", name)
		}
	}
	for _, want := range []string{"Scheduling: --max-running-requests N", "(default: 30000)", "Refused: --skip-tokenizer-init"} {
		if !strings.Contains(help, want) {
			t.Errorf("%q is missing", want)
		}
	}
}
