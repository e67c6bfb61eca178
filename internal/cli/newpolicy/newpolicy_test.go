package newpolicy

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"radish/examples"
)

// examples/module_test.go builds and runs a module that the command made.
func TestTheFolderNamesThePolicy(t *testing.T) {
	source, err := filepath.Abs("../../..")
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(t.TempDir())
	for folder, options := range map[string]Options{"a/my-policy": {Language: "go", Source: source}, "snake": {Language: "python"}} {
		if err := Create(folder, options, io.Discard); err != nil {
			t.Fatal(err)
		}
	}
	for file, want := range map[string]string{
		"a/my-policy/main.go": `radix.Register("my-policy"`, "a/my-policy/go.mod": "module example.com/my-policy\n", "snake/policy.py": examples.PythonPolicy,
	} {
		if content, err := os.ReadFile(file); err != nil || !strings.Contains(string(content), want) {
			t.Errorf("%s lacks %q: %v", file, want, err)
		}
	}
}

func TestAMistakeWritesNothing(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.MkdirAll("used/file", 0o755); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ folder, language, source, want string }{
		{"used", "python", "", "is not empty"},
		{"a,b", "python", "", "must be a letter followed by"},
		{"lru", "python", "", "one called lru already"},
		{"mine", "rust", "", "--language must be go or python"},
		{"mine", "go", "used", "--source: used has no go.mod"},
		{"mine", "go", "", "give --source a clone"},
	} {
		err := Create(c.folder, Options{Language: c.language, Source: c.source}, io.Discard)
		if entries, _ := os.ReadDir("."); err == nil || !strings.Contains(err.Error(), c.want) || len(entries) != 1 {
			t.Errorf("%+v: got %v, and the files %v", c, err, entries)
		}
	}
}
