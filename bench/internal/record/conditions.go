package record

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"radish/bench/internal/shell"
)

// Aspect is the part of an experiment that a condition belongs to.
type Aspect int

// The aspects.
const (
	// OfModel is which weights were served.
	OfModel Aspect = iota
	// OfLoad is how many requests were sent, and how fast. A sweep varies it.
	OfLoad
	// OfWorkload is what the requests were.
	OfWorkload
	// OfServer is which program served them, on what, and by which route.
	OfServer
	// OfRelease is that program's version.
	OfRelease
	// OfSettings is that program's own settings, under its own names.
	OfSettings
)

// Condition is one thing that can change a run's figures. The seed and the cache protocol are not among them.
type Condition struct {
	Aspect      Aspect
	Name, Value string
}

// Difference is a condition that two runs both state, with the other run's value.
type Difference struct {
	Condition
	Other string
}

func (d Difference) String() string {
	return fmt.Sprintf("%s is %s against %s", d.Name, d.Value, d.Other)
}

// The conditions that have rules of their own.
const (
	modelName    = "model"
	commitName   = "weights commit"
	dataFileName = "data file"
	dataSumName  = "data file's SHA-256"
	poolName     = "pool tokens"
)

// poolMargin is the share by which two pools may differ and count as equal: a server sizes its pool by
// the memory that is free as it starts.
const poolMargin = 0.1

// sizedByPool lists the conditions that may follow the pool's size.
var sizedByPool = []string{poolName, "context tokens", "max_running_requests"}

var (
	// otherFlags are the flags of radish bench that do not shape the requests, or that have a key in the record.
	otherFlags = strings.Fields(`--base-url --model --served-model-name --tokenizer --api-key --admin-api-key --header
		--ready-check-timeout-sec --request-timeout-sec --flush-cache-timeout --max-client-lag-ms --long-context-tolerance
		--cache-protocol --primed-share --seed --goodput --tag --output-details --warmup-requests --tokenize-prompt
		--backend --dataset-name --dataset-path --num-prompts --request-rate --max-concurrency
		--random-input-len --random-output-len --random-range-ratio --sharegpt-output-len`)

	// otherSettings are the keys of server_info that say nothing of speed, change with each start, or
	// are covered by another condition.
	otherSettings = strings.Fields(`host status frontend version startup_time internal_states random_seed config download_dir
		drain_timeout read_timeout write_timeout stall_timeout watchdog_timeout record_trace record_trace_block_size hicache_storage_dir
		model_path tokenizer_path served_model_name weights_commit revision
		max_total_num_tokens max_req_input_len context_length mem_fraction_static
		num_gpu_blocks num_cpu_blocks kv_cache_size_tokens kv_cache_max_concurrency`)
	otherSettingPattern = regexp.MustCompile(`^(log|ssl|bucket|kv_event)s?_|_(addr|url|endpoint)$|(^|_)ports?$|metric|cache_report`)
)

// Conditions lists what the record says of its experiment.
func (r *Record) Conditions() []Condition {
	var list []Condition
	add := func(aspect Aspect, name, value string) {
		if value != "" {
			list = append(list, Condition{aspect, name, value})
		}
	}
	add(OfModel, modelName, r.Model())
	add(OfModel, commitName, spell(r.Server.WeightsCommit))

	add(OfLoad, "--max-concurrency", cmp.Or(spell(r.MaxConcurrency), "none"))
	add(OfLoad, "--request-rate", r.Rate())
	add(OfLoad, "requests", fmt.Sprint(r.Completed+r.Failed))

	flags := shell.Flags(r.Command)
	add(OfWorkload, "--dataset-name", strings.TrimSuffix(r.Dataset, "-ids"))
	add(OfWorkload, dataFileName, flags["--dataset-path"])
	add(OfWorkload, dataSumName, spell(r.DatasetSHA256))
	add(OfWorkload, "--random-input-len", spell(r.RandomInputLen))
	add(OfWorkload, "--random-output-len", spell(r.RandomOutputLen))
	add(OfWorkload, "--random-range-ratio", spell(r.RandomRangeRatio))
	add(OfWorkload, "--sharegpt-output-len", cmp.Or(spell(r.ShareGPTOutputLen), DefaultValue))
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		if !slices.Contains(otherFlags, name) {
			add(OfWorkload, name, flags[name])
		}
	}

	add(OfServer, "server", r.Server.Kind)
	add(OfServer, "hardware", spell(r.Server.Hardware))
	add(OfServer, "--backend", r.Backend)
	add(OfServer, "--tokenize-prompt", cmp.Or(flags["--tokenize-prompt"], "true"))
	add(OfServer, poolName, spell(r.Server.PoolTokens))
	add(OfServer, "context tokens", spell(r.Server.ContextTokens))
	version, _ := r.ServerInfo["version"].(string)
	add(OfRelease, "server version", version)
	for _, name := range slices.Sorted(maps.Keys(r.ServerInfo)) {
		if !slices.Contains(otherSettings, name) && !otherSettingPattern.MatchString(name) {
			value, _ := json.Marshal(r.ServerInfo[name]) // It was decoded from JSON.
			add(OfSettings, name, strings.Trim(string(value), `"`))
		}
	}
	return list
}

// DefaultValue stands for a workload flag that a run was not given.
const DefaultValue = "default"

// spell returns the empty string for a null.
func spell[T any](v *T) string {
	if v == nil {
		return ""
	}
	return fmt.Sprint(*v)
}

// Differences lists the conditions in which two runs are known to differ. What only one server
// reported is no difference, and the settings of different programs are not compared.
func Differences(a, b *Record) []Difference {
	ours, theirs := a.Conditions(), b.Conditions()
	ourValues, theirValues := valuesByName(ours), valuesByName(theirs)
	same := func(name string) bool { return ourValues[name] != "" && ourValues[name] == theirValues[name] }

	matters := func(d Difference) bool {
		switch {
		case d.Aspect == OfSettings && a.Server.Kind != b.Server.Kind:
			return false
		case d.Name == modelName:
			return !same(commitName)
		case d.Name == dataFileName:
			return !same(dataSumName)
		case slices.Contains(sizedByPool, d.Name):
			return same(poolName) || !similar(d.Value, d.Other)
		}
		return true
	}

	var differences []Difference
	seen := map[string]bool{}
	for _, c := range slices.Concat(ours, theirs) {
		d := Difference{Condition{c.Aspect, c.Name, ourValues[c.Name]}, theirValues[c.Name]}
		if c.Aspect == OfWorkload && strings.HasPrefix(c.Name, "--") && a.Dataset == b.Dataset {
			d.Value = cmp.Or(d.Value, DefaultValue)
			d.Other = cmp.Or(d.Other, DefaultValue)
		}
		if !seen[c.Name] && d.Value != d.Other && d.Value != "" && d.Other != "" && matters(d) {
			differences = append(differences, d)
		}
		seen[c.Name] = true
	}
	return differences
}

func valuesByName(conditions []Condition) map[string]string {
	values := map[string]string{}
	for _, c := range conditions {
		values[c.Name] = c.Value
	}
	return values
}

// similar reports whether two counts are within poolMargin of each other.
func similar(a, b string) bool {
	x, _ := strconv.ParseFloat(a, 64) // What is no number is similar to none.
	y, _ := strconv.ParseFloat(b, 64)
	return min(x, y) > (1-poolMargin)*max(x, y)
}

// Describe lists the first few differences on one line.
func Describe(differences []Difference) string {
	const most = 5
	var parts []string
	for _, d := range differences[:min(len(differences), most)] {
		parts = append(parts, d.String())
	}
	if len(differences) > most {
		parts = append(parts, fmt.Sprintf("and %d more", len(differences)-most))
	}
	return Plain(strings.Join(parts, "; "))
}

// Model is the folder or hub id that the server loaded, or else the name that it serves under.
func (r *Record) Model() string {
	path, _ := r.ServerInfo["model_path"].(string)
	return cmp.Or(path, r.Server.Model)
}

// Rate spells the request rate.
func (r *Record) Rate() string {
	if r.RequestRate == nil {
		return "inf"
	}
	return fmt.Sprint(r.RequestRate)
}

// Conversations counts the conversations that were sent. Most workloads have one request in each.
func (r *Record) Conversations() int {
	if len(r.Turns) > 0 && r.Failed == 0 {
		return r.Turns[0].Completed
	}
	return r.Completed + r.Failed
}

// CountFlags names the flags that set how many conversations the run's workload has.
func (r *Record) CountFlags() string {
	if r.Dataset == "generated-shared-prefix" {
		return "--gsp-num-groups or --gsp-prompts-per-group"
	}
	return "--num-prompts"
}

// CacheDisabled reports whether the server said that its prefix cache was off.
func (r *Record) CacheDisabled() bool {
	enabled, _ := r.ServerInfo["enable_prefix_caching"].(string)
	return r.ServerInfo["disable_radix_cache"] == true || strings.EqualFold(enabled, "false")
}
