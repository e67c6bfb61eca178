package replay

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"radish/examples"
)

// fixturePython moves the test to a folder that has the example as policy.py.
func fixturePython(t *testing.T) {
	if _, err := exec.LookPath("python3"); err != nil {
		t.Skip("the example policy needs python3")
	}
	fixtureFolder(t, "policy.py", examples.PythonPolicy)
}

func fixtureWrite(t *testing.T, name, content string) {
	t.Helper()
	if err := os.WriteFile(name, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
}

// fixtureChild replays with a child process named "mine".
func fixtureChild(command, flags string) (out, notices string, err error) {
	return fixtureArguments(append(strings.Fields(flags), "--policy-command", "mine="+command))
}

func TestThePythonExampleEvictsExactlyAsLRUDoes(t *testing.T) {
	if lines := strings.Count(examples.PythonPolicy, "\n"); lines >= 50 {
		t.Errorf("the example has %d lines", lines)
	}
	fixturePython(t)
	var flushed string
	for i := range 40 {
		flushed += fmt.Sprintf(`{"radish_trace":1,"block_size":512,"timestamp":%d,"duration":1,"epoch":%d,"input_length":1100,"output_length":1,`+
			`"hash_ids":[%d,%d,0],"output_hash_ids":[]}`+"\n", 1000*i, i/20, i%3, i*i%5)
	}
	fixtureWrite(t, "flushed", flushed)
	for _, flags := range []string{
		"--generator chat --num-requests 500 --capacity-tokens 100k --serial",
		"--generator agents --num-requests 150 --capacity-tokens 100k --hicache-ratio 1 --time-scale 0.1",
		"--trace flushed --capacity-tokens 3k --serial",
	} {
		if _, _, err := fixtureChild("python3 policy.py", flags+" --policy lru --output-file o --eviction-log e"); err != nil {
			t.Fatal(err)
		}
		results := fixtureFields(t, "o", "hit_tokens host_hit_tokens evicted_tokens bad_victims ttft_ms")
		evictions := fixtureFields(t, "e", "time_seconds hash tokens")
		half := len(evictions) / 2
		if len(results) != 2 || results[0] != results[1] || half < 10 || !slices.Equal(evictions[:half], evictions[half:]) {
			t.Errorf("%s: the results are %q, with %d evictions that should repeat", flags, results, len(evictions))
		}
	}
}

// tieredPython is LRU on the device. The newest leaves the host tier first, and the type "batch" never enters it.
const tieredPython = `
import json, sys
leaves = {"device": [], "host": []}
for line in sys.stdin:
    m = json.loads(line)
    reply = None
    if m["event"] == "start":
        reply = {"version": 1, "host_tier": m["config"]["host"], "should_store": m["config"]["filter"]}
    elif m["event"] == "evictable":
        leaves[m["tier"]].append(m["node"]["id"])
    elif m["event"] == "locked" or m.get("whole"):
        leaves[m["tier"]].remove(m["node"]["id"])
    elif m["event"] == "victim":
        reply = {"node": leaves[m["tier"]][-1 if m["tier"] == "host" else 0]}
    elif m["event"] == "should_store":
        reply = {"store": m["node"]["type"] != "batch"}
    if reply:
        print(json.dumps(reply), flush=True)
`

func TestAChildProcessGovernsTheHostTier(t *testing.T) {
	fixturePython(t)
	fixtureWrite(t, "tiered.py", tieredPython)
	// One block on the device and two on the host: the first prompt survives only if the policy sees to it.
	var lines string
	for i, id := range []string{"1", "2", "3", "4", "1"} {
		line := fixtureLine(1000*i, 512, 1, id)
		if id == "2" || id == "3" {
			line = strings.Replace(line, "{", `{"type":"batch",`, 1)
		}
		lines += line
	}
	fixtureWrite(t, "t", lines)
	_, _, err := fixtureChild("python3 tiered.py", "--serial --trace t --policy mine --capacity-tokens 512 --host-capacity-tokens 1024 --output-file o "+
		`--policy-grid {"host":[false,true],"filter":[false,true]}`)
	if err != nil {
		t.Fatal(err)
	}
	if got, want := fixtureFields(t, "o", "host_hit_tokens bad_victims"), []string{"0 0", "512 0", "512 0", "512 0"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAChildProcessSeesItsConfigLabelsAndBlocks(t *testing.T) {
	const labels = `{"session_id":"s","turn":3,"type":"search",`
	fixtureFolder(t, "t", strings.ReplaceAll(fixtureLine(0, 1100, 1, "1,2,3")+fixtureLine(2500, 1100, 1, "1,4,5"), "{", labels))
	for _, mode := range []string{"--serial", ""} {
		_, _, err := fixtureChild(`echo '{"version": 1, "blocks": true}'; cat >seen`, mode+` --trace t --policy mine --capacity-tokens 1Mi --policy-config {"a":1}`)
		if err != nil {
			t.Fatal(err)
		}
		start, rest, _ := strings.Cut(fixtureRead(t, "seen"), "\n")
		if want := `{"event":"start","version":1,"config":{"a":1},"block_tokens":512,"capacity_tokens":1048576,"host_capacity_tokens":0}`; start != want {
			t.Errorf("the first line is %s", start)
		}
		type admit struct {
			Event   string
			Now     float64
			Blocks  []string
			Request struct {
				ID, Turn           int
				Conversation, Type string
				Matched            int `json:"matched_tokens"`
			}
		}
		var admits []admit
		for line := range strings.Lines(rest) {
			var m admit
			if err := json.Unmarshal([]byte(line), &m); err != nil {
				t.Fatal(err)
			}
			if m.Event == "admit" {
				admits = append(admits, m)
			}
		}
		first, second := admits[0], admits[1]
		if r := second.Request; r.ID != 2 || r.Turn != 3 || r.Type != "search" || r.Matched != 512 || second.Now != 2.5 ||
			r.Conversation == "" || r.Conversation != first.Request.Conversation ||
			len(second.Blocks) != 2 || first.Blocks[0] != second.Blocks[0] || first.Blocks[1] == second.Blocks[1] {
			t.Errorf("%s: the requests are %+v", mode, admits)
		}
	}
}

func TestAFaultyChildProcessEndsTheReplayWithItsNameAndTheCause(t *testing.T) {
	// The second prompt splits node 1 under node 2, and adds node 3. The third needs two victims.
	fixtureFolder(t, "t", fixtureLine(0, 1024, 1, "1,2")+fixtureLine(1000, 1024, 1, "1,3")+fixtureLine(2000, 1024, 1, "4,5")+fixtureLine(3000, 2048, 1, "4,5,6,7"))
	const greet = `read start; echo '{"version": 1}'; `
	onVictim := func(action string) string {
		return greet + `while read line; do case $line in *'"victim"'*) ` + action + `;; esac; done`
	}
	for _, c := range []struct{ command, flags, want string }{
		{"./missing", "", `died (exit status 127) after it wrote "`},
		{onVictim("echo Traceback >&2; echo KeyError: 7 >&2; exit 3"), "", `died (exit status 3) after it wrote "KeyError: 7"`},
		{onVictim("kill -9 $$"), "", "died (signal: killed)"},
		// Unless it is killed too, the helper outlives the policy and answers in its place.
		{onVictim("(sleep 5; echo survived) 2>/dev/null & exit 5"), "", "died (exit status 5)"},
		{greet + "cat >/dev/null; exit 4", "--capacity-tokens unlimited", "died (exit status 4)"},
		{"sleep 600; :", "--policy-timeout 300ms", "hangs: for 300ms it has not answered start"},
		{onVictim("sleep 600"), "--policy-timeout 1s", "hangs: for 1s it has not answered"},
		{`read start; echo '{"version": 2}'`, "", "speaks only version 1"},
		{onVictim("echo thinking"), "", `answered victim with "thinking", not with JSON such as {"node": 7}`},
		{onVictim(`echo '{"id": 1}'`), "", "not with JSON such as"},
		{onVictim(`echo '{"node": 99}'`), "", "named a wrong victim at 2s of the trace: node 99 never existed"},
		{onVictim(`echo '{"node": 0}'`), "", "node 0 is the root"},
		{onVictim(`echo '{"node": 2}'`), "", "node 2 has children"},
		{onVictim(`echo '{"node": 1}'`), "", "node 1 is not in the device tier"},
		{onVictim(`echo '{"node": 4}'`), "--capacity-tokens 2560", "node 4 is not evictable: a request holds it"},
		{onVictim(`echo '{"node": 1, "max_tokens": -1}'`), "", "which is negative"},
		{greet + "cat >/dev/null; echo done", "--capacity-tokens unlimited", `wrote "done" when nothing was asked`},
	} {
		flags := "--serial --trace t --policy lru --output-file o " + c.flags
		if !strings.Contains(flags, "--capacity-tokens") {
			flags += " --capacity-tokens 1536"
		}
		_, _, err := fixtureChild(c.command, flags)
		if err == nil || !strings.HasPrefix(err.Error(), "the policy mine ") || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %s", c.command, err, c.want)
		}
		if got := fixtureFields(t, "o", "policy"); !slices.Equal(got, []string{`"lru"`}) {
			t.Errorf("%s: the results are those of %q", c.command, got)
		}
	}
	for flags, want := range map[string]string{
		"--serial --capacity-tokens unlimited --policy-timeout 1s": "hangs: for 1s it has not read its input",
		"--capacity-tokens 100k --policy-timeout 1s":               "the policy mine hangs",
	} {
		_, _, err := fixtureChild(greet+"sleep 600", "--generator chat --num-requests 200 --policy mine "+flags)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("a process that reads nothing: got %v, want %s", err, want)
		}
	}
}
