package trace

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"
)

// The fields are those of docs/trace_replay_tester.md in callanjfox/kv-cache-tester.
const (
	plainFile = `{"id":"a","block_size":64,"hash_id_scope":"local","requests":[
		{"t":0.0,"type":"n","in":130,"out":5,"hash_ids":[1,2]},
		{"t":90.5,"type":"s","in":200,"out":7,"hash_ids":[1,2,3]}]}`
	fileWithSubAgent = `{"id":"b","block_size":64,"hash_id_scope":"local","requests":[
		{"t":0,"type":"n","in":64,"out":1,"hash_ids":[1]},
		{"t":10,"type":"subagent","requests":[{"t":2,"type":"n","in":65,"out":1,"hash_ids":[1]}]}]}`
)

func oneLine(text string) string { return strings.Join(strings.Fields(text), "") + "\n" }

// outline spells each request as its second, conversation, turn, type and blocks. Conversations and blocks
// are numbered as they appear.
func outline(t *Trace) (lines []string) {
	var conversations, ids []uint64
	number := func(seen *[]uint64, value uint64) int {
		if !slices.Contains(*seen, value) {
			*seen = append(*seen, value)
		}
		return slices.Index(*seen, value) + 1
	}
	for _, r := range t.Requests {
		line := fmt.Sprint(r.At.Seconds(), " c", number(&conversations, r.Labels.Conversation), " turn ", r.Labels.Turn, " ", r.Labels.Type)
		for _, id := range r.Blocks {
			line += fmt.Sprint(" ", number(&ids, id))
		}
		lines = append(lines, line)
	}
	return lines
}

func folderOf(t *testing.T, files fstest.MapFS) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.CopyFS(dir, files); err != nil {
		t.Fatal(err)
	}
	return dir
}

// archiveOf takes names and contents in turn.
func archiveOf(t *testing.T, members ...string) []byte {
	t.Helper()
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipper)
	for member := range slices.Chunk(members, 2) {
		if err := archive.WriteHeader(&tar.Header{Name: member[0], Size: int64(len(member[1]))}); err != nil {
			t.Fatal(err)
		}
		fmt.Fprint(archive, member[1])
	}
	if archive.Close() != nil || zipper.Close() != nil {
		t.Fatal("the archive could not be written")
	}
	return packed.Bytes()
}

func TestAFolderAnArchiveAndAListGiveTheSameRequests(t *testing.T) {
	a, b := oneLine(plainFile), oneLine(fileWithSubAgent)
	options := Options{ConversationGap: time.Minute}
	folder := folderOf(t, fstest.MapFS{
		"in/a.json": {Data: []byte(a)}, "in/b.json": {Data: []byte(b)}, "in/._a.json": {Data: []byte("\x00")}, "rates.txt": {Data: []byte("x")},
	})
	archive := archiveOf(t, "./in/b.json", b, "./README", "x", "./in/._a.json", "\x00", "./in/a.json", a)
	want := []string{"0 c1 turn 1 n 1 2", "60 c2 turn 1 n 3", "72 c3 turn 1 n 3", "90.5 c1 turn 2 s 1 2 4"}
	for name, read := range map[string]func() (*Trace, error){
		"folder":  func() (*Trace, error) { return ReadPath(folder, options) },
		"archive": func() (*Trace, error) { return Read(bytes.NewReader(archive), "t", options) },
		"list":    func() (*Trace, error) { return Read(strings.NewReader(a+b), "t", options) },
	} {
		got, err := read()
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if !slices.Equal(outline(got), want) || got.BlockTokens != 64 || got.Requests[3].InputTokens != 200 || got.Requests[3].OutputTokens != 7 {
			t.Errorf("%s: got %q, want %q", name, outline(got), want)
		}
		if len(got.Notices) != 1 || !strings.Contains(got.Notices[0], "2 conversations share no clock, so they start 1m0s apart") {
			t.Errorf("%s: the notices are %q", name, got.Notices)
		}
	}
}

func TestTheScopeSaysWhichIDsAreEqual(t *testing.T) {
	for scope, want := range map[string]int{`"global"`: 1, `"local"`: 2, `null`: 4} {
		file := strings.Replace(oneLine(fileWithSubAgent), `"local"`, scope, 1)
		got, err := Read(strings.NewReader(file+file), "t", Options{})
		if err != nil {
			t.Fatal(err)
		}
		distinct := map[uint64]bool{}
		for _, r := range got.Requests {
			distinct[r.Blocks[0]] = true
		}
		if len(distinct) != want {
			t.Errorf("scope %s: %d distinct ids, want %d", scope, len(distinct), want)
		}
	}
}

func TestASubAgentsTimesMayCountFromTheConversationsStart(t *testing.T) {
	got, err := Read(strings.NewReader(strings.Replace(oneLine(fileWithSubAgent), `"t":2`, `"t":12`, 1)), "t", Options{})
	if err != nil || got.Requests[1].At != 12*time.Second || len(got.Notices) != 1 {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestErrorsNameTheConversationsFileAndRequest(t *testing.T) {
	good := oneLine(fileWithSubAgent)
	for _, c := range []struct{ old, new, want string }{
		{`"in":65`, `"in":-1`, `t/b.json, line 1: requests[1]: requests[0]: field "in" must be a whole number`},
		{`"in":64`, `"in":640`, `requests[0]: field "hash_ids" has 1 ids, but an "in" of 640 needs 10`},
		{`"t":10,`, ``, `requests[1]: field "t" is missing`},
		{`"t":10`, `"t":9e9`, `t/b.json: a request would arrive after more than 140 years`},
		{`"local"`, `"tenant"`, `field "hash_id_scope" must be`},
		{`:64,"hash`, `:32,"hash`, `field "block_size" is 32`},
		{`[{"t":0`, `[7,{"t":0`, `requests[0]: want a JSON object`},
		{good, `{"timestamp":0,"input_length":1,"output_length":1,"hash_ids":[]}`, `field "requests" is missing`},
		{good, ``, `t/b.json is empty`},
	} {
		archive := archiveOf(t, "a.json", good, "b.json", strings.Replace(good, c.old, c.new, 1))
		if _, err := Read(bytes.NewReader(archive), "t", Options{}); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
	whole := archiveOf(t, "a.json", good)
	for content, want := range map[string]string{
		string(whole[:len(whole)-4]):              "the archive is cut short",
		string(archiveOf(t, "trace.jsonl", good)): "holds no conversation files",
		"PK\x03\x04": "is a zip archive",
		"version https://git-lfs.github.com/spec": "Git LFS pointer",
	} {
		if _, err := Read(strings.NewReader(content), "t", Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestABailianConversationIsAChainOfParents(t *testing.T) {
	var text string
	// The third line comes before its parent, the fifth has a parent outside the trace, and the last two form a loop.
	for _, fields := range [][4]any{{1, -1, 0, 1}, {2, -1, 1, 1}, {4, 3, 3, 3}, {3, "1.0", 2, 2}, {5, 99, 4, 7}, {6, 7, 5, 1}, {7, 6, 6, 2}} {
		text += fmt.Sprintf(`{"chat_id":%v,"parent_chat_id":%v,"timestamp":%v,"turn":%v,`, fields[:]...) +
			`"type":"text","input_length":16,"output_length":1,"hash_ids":[8]}` + "\n"
	}
	got, err := Read(strings.NewReader(text), "t", Options{})
	if err != nil {
		t.Fatal(err)
	}
	want := []string{
		"0 c1 turn 1 text 1", "1 c2 turn 1 text 1", "2 c1 turn 2 text 1", "3 c1 turn 3 text 1",
		"4 c3 turn 7 text 1", "5 c4 turn 1 text 1", "6 c4 turn 2 text 1",
	}
	if !reflect.DeepEqual(outline(got), want) {
		t.Errorf("got %q, want %q", outline(got), want)
	}
}

func TestAnyLineMayHaveLabels(t *testing.T) {
	const rest = `"timestamp":0,"input_length":1,"output_length":1,"hash_ids":[]}` + "\n"
	text := `{"session_id":"x","turn":2,"type":"search",` + rest + `{"conversation_id":"x","turn":"first","type":{},` + rest + `{"turn":null,` + rest
	got, err := Read(strings.NewReader(text), "t", Options{})
	if err != nil || got.Requests[2].Labels != nil {
		t.Fatalf("got %+v, %v", got, err)
	}
	got.Requests = got.Requests[:2]
	if want := []string{"0 c1 turn 2 search", "0 c1 turn 0 "}; !slices.Equal(outline(got), want) {
		t.Errorf("got %q, want %q", outline(got), want)
	}
}
