package replay

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"radish/radix"
)

// fixtureCommand runs radish replay in the current folder.
func fixtureCommand(flags string) (out, notices string, err error) {
	return fixtureArguments(strings.Fields(flags))
}

func fixtureArguments(args []string) (out, notices string, err error) {
	var config Config
	var printed, noticed strings.Builder
	set := pflag.NewFlagSet("replay", pflag.ContinueOnError)
	config.AddFlags(set)
	err = set.Parse(args)
	if err == nil {
		err = Execute(&config, &printed, &noticed)
	}
	return printed.String(), noticed.String(), err
}

// fixtureTrace has two conversations of two blocks, and the first returns.
var fixtureTrace = fixtureLine(0, 1100, 1, "1,2,3") + fixtureLine(4000, 1100, 1, "4,5,6") + fixtureLine(9000, 1100, 1, "1,2,7")

// fixtureFolder moves the test to a new folder that has one file.
func fixtureFolder(t *testing.T, name, content string) {
	t.Chdir(t.TempDir())
	if err := os.WriteFile(name, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
}

func fixtureRead(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

// fixtureFields returns the named fields of each line of a file.
func fixtureFields(t *testing.T, name, fields string) (rows []string) {
	t.Helper()
	for line := range strings.Lines(fixtureRead(t, name)) {
		var object map[string]json.RawMessage
		if err := json.Unmarshal([]byte(line), &object); err != nil {
			t.Fatal(err)
		}
		var values []string
		for field := range strings.FieldsSeq(fields) {
			values = append(values, string(object[field]))
		}
		rows = append(rows, strings.Join(values, " "))
	}
	return rows
}

func TestOutputsOfASmallTrace(t *testing.T) {
	const name = "<b>trace"
	fixtureFolder(t, name, fixtureTrace)
	out, _, err := fixtureCommand("--serial --trace " + name + " --policy lru --capacity-tokens unlimited,1536,1.536k --output-file o --eviction-log e --report r")
	if err != nil {
		t.Fatal(err)
	}
	sum := fmt.Sprintf(`"%x"`, sha256.Sum256([]byte(fixtureTrace)))
	got := fixtureFields(t, "o", "version policy capacity_tokens hit_tokens input_tokens recomputed_tokens belady_hit_tokens unlimited_hit_tokens trace_sha256")
	if want := []string{`1 "lru" 1536 512 3300 512 512 1024 ` + sum, `1 "lru" null 1024 3300 0 1024 1024 ` + sum}; !reflect.DeepEqual(got, want) {
		t.Errorf("the results are %q, want %q", got, want)
	}
	got = fixtureFields(t, "e", "version capacity_tokens time_seconds depth_tokens tokens age_seconds idle_seconds reused_blocks reused_after_seconds")
	if want := []string{"1 1536 4 1024 512 4 4 1 5", "1 1536 9 1024 512 5 5 0 null"}; !reflect.DeepEqual(got, want) {
		t.Errorf("the evictions are %q, want %q", got, want)
	}
	if !regexp.MustCompile(`lru +1,536 +512 +15.52% +15.52% +31.03% +512 `).MatchString(out) {
		t.Errorf("the table is:\n%s", out)
	}
	page := fixtureRead(t, "r")
	for _, want := range []string{"&lt;b&gt;trace", "lru: 15.52 at 1536", "unlimited cache: 31.03 at 1536", "Age at eviction", "lru: 100 at 6.813", "lru: 50 at 6.813", "--policy=lru"} {
		if !strings.Contains(page, want) {
			t.Errorf("the report lacks %q", want)
		}
	}
}

func TestRerunsAreByteIdentical(t *testing.T) {
	t.Chdir(t.TempDir())
	cpuTime := regexp.MustCompile(`(?m)("policy_cpu_seconds":[^,}]+| +\d+\.\d{3}$)`)
	for _, mode := range []string{`--serial --policy-config tlru={"threshold":4096} --policy ` + strings.Join(radix.Policies(), ","), "--schedule-policy random --time-scale 0.1 --hicache-ratio 1"} {
		var runs [2]string
		for i := range runs {
			out, _, err := fixtureCommand(mode + " --generator chat --num-requests 200 --capacity-tokens 100k --output-file o --eviction-log e --report r")
			if err != nil || len(fixtureRead(t, "e")) == 0 {
				t.Fatalf("%s: nothing was evicted, or it failed: %v", mode, err)
			}
			runs[i] = cpuTime.ReplaceAllString(out+fixtureRead(t, "o"), "") + fixtureRead(t, "e") + fixtureRead(t, "r")
		}
		if runs[0] != runs[1] {
			t.Errorf("%s: two runs differ", mode)
		}
	}
}

func TestAnUntidyTraceGivesTheSameHitsAndANotice(t *testing.T) {
	lines := strings.Split(strings.ReplaceAll(fixtureTrace, "{", `{"user":"x",`), "\n")
	fixtureFolder(t, "t", "\ufeff"+lines[2]+"\r\n\r\n"+lines[0]+"\r\n"+lines[1])
	_, notices, err := fixtureCommand("--serial --trace t --policy lru --capacity-tokens 1536 --output-file o")
	if err != nil || !strings.Contains(notices, "were sorted") || fixtureFields(t, "o", "hit_tokens")[0] != "512" {
		t.Errorf("got %v, notices %q", err, notices)
	}
}

func TestMistakesAreNamedBeforeAnyFileChanges(t *testing.T) {
	fixtureFolder(t, "t", fixtureTrace)
	if err := os.WriteFile("bad", []byte(fixtureTrace+fixtureLine(1, -5, 1, "")), 0o644); err != nil {
		t.Fatal(err)
	}
	for flags, want := range map[string]string{
		"--trace bad":                                     `bad, line 4: field "input_length"`,
		"--trace none":                                    "cannot read the trace",
		"--block-size 64":                                 `line 1: field "hash_ids" has 3 ids`,
		"--generator chat":                                "--generator makes its own trace",
		"--num-requests 5":                                "--num-requests needs --generator",
		"--policy lru,lur":                                `unknown eviction policy "lur"`,
		"--policy belady":                                 "belady needs --serial",
		"--policy-config {}":                              "NAME=JSON",
		`--policy-config lru={"a":1}`:                     `sets "a"`,
		"--capacity-tokens 1Mi,-3":                        "--capacity-tokens must be a size",
		"--capacity-tokens 1Mi,256":                       "does not hold one block of 512",
		"--host-capacity-tokens 5":                        "a host tier of 5 tokens",
		"--capacity-bytes 8Gi":                            "need --model-path",
		"--model-path nowhere":                            "give a model's folder",
		"--model-path t":                                  "--model-path: t",
		"--policy sglang --serial":                        "a model with states or windows",
		"--model-path Qwen3.6-27B --capacity-bytes 100Mi": "too small for one request of this model, which needs",
		"--model-path Qwen3.6-27B --capacity-bytes 1Gi --capacity-tokens 1k":        "--capacity-bytes conflicts",
		"--model-path Qwen3.6-27B --policy sglang":                                  "sglang needs --serial",
		"--model-path Qwen3.6-27B --policy belady --serial":                         "belady is no bound",
		"--model-path Qwen3.6-27B --policy sglang --serial --capacity-bytes 1Gi":    "2 states, which is too little",
		`--model-path Qwen3.6-27B --policy sglang --serial --policy-config {"a":1}`: "takes mamba_full_memory_ratio",
		"--conversation-gap -1s":                                                    "--conversation-gap cannot be negative",
		"--policy-timeout 0s":                                                       "--policy-timeout must be above 0",
		"--policy-command ./policy.py":                                              "must be NAME=COMMAND",
		"--policy-command lru=cat":                                                  "another policy has the name lru",
		"--policy-command a=cat --policy-config a=[]":                               "its config must be a JSON object",
		`--policy-grid slru={"a":[1]}`:                                              "for one of --policy",
		`--policy slru --policy-grid {"protected_threshold":1}`:                     "with a list for each parameter",
		`--policy slru --policy-grid {"protected_threshold":[]}`:                    "has no values",
		`--policy slru --policy-grid {"protected_threshold":[1,-1]}`:                "cannot be negative, as -1 is",
		`--policy slru --policy-grid {"a":[1]} --policy-config {"a":2}`:             `--policy-config sets "a" too`,
		"--policy slru --policy-config {} --policy-config {}":                       "given twice for slru",
		"--page-size 48":                   "does not divide",
		"--time-scale NaN":                 "--time-scale must be from",
		"--max-running-requests 0":         "--max-running-requests must be from",
		"--schedule-policy sjf":            `unknown schedule policy "sjf"`,
		"--serial --schedule-policy lpm":   "--schedule-policy has no effect with --serial",
		"--report ./t":                     "--trace and --report name the same file",
		"--report new --eviction-log new":  "--report and --eviction-log name the same file",
		"--eviction-log nowhere/evictions": "--eviction-log: open nowhere/evictions",
	} {
		out, _, err := fixtureCommand("--trace t --output-file o " + flags)
		if err == nil || !strings.Contains(err.Error(), want) || out != "" {
			t.Errorf("%s: got %v and %q, want %s", flags, err, out, want)
		}
		if entries, _ := os.ReadDir("."); len(entries) != 2 || fixtureRead(t, "t") != fixtureTrace {
			t.Fatalf("%s left %v, or changed the trace", flags, entries)
		}
	}
}

func TestAFullDiskForOneOutputLosesNoOther(t *testing.T) {
	if _, err := os.Stat("/dev/full"); err != nil {
		t.Skip(err)
	}
	fixtureFolder(t, "t", fixtureTrace)
	_, _, err := fixtureCommand("--serial --trace t --capacity-tokens 1536 --eviction-log /dev/full --output-file o")
	if err == nil || !strings.Contains(err.Error(), "--eviction-log: write /dev/full") || len(fixtureFields(t, "o", "policy")) != 2 {
		t.Errorf("got %v", err)
	}
}

// fixtureLiar never names a node.
type fixtureLiar struct{}

func (fixtureLiar) Observe(radix.Event)                     {}
func (fixtureLiar) Victim(time.Duration) (*radix.Node, int) { return nil, 0 }

func TestAPolicysFaultsAreReported(t *testing.T) {
	w := fixtureWorkload(t, 0, fixtureTrace)
	res := fixtureReplay(t, w, setup{policy: "liar", newPolicy: func() radix.Policy { return fixtureLiar{} }, capacityTokens: 1536})
	warnings := (&study{workload: w, outcomes: []outcome{{result: res}}}).warnings()
	if res.BadVictims != 2 || len(warnings) != 1 || !strings.HasPrefix(warnings[0], "liar named a node") {
		t.Errorf("%d faults, and warnings %q", res.BadVictims, warnings)
	}
}
