package checkpoint

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"radish/internal/compute/diskcache"
)

func startDigest(t *testing.T, dir, knownDir string) func() (string, error) {
	c, err := Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c.StartDigest(diskcache.New(knownDir))
}

func digest(t *testing.T, dir, knownDir string) string {
	digest, err := startDigest(t, dir, knownDir)()
	if err != nil {
		t.Fatal(err)
	}
	return digest
}

// editInPlace changes a byte that no sample covers, and keeps the file's size and modification time.
func editInPlace(t *testing.T, path string) {
	before, _ := os.Stat(path)
	time.Sleep(20 * time.Millisecond) // The kernel's clock for files must tick.
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if _, err := file.WriteAt([]byte("y"), before.Size()-1); err != nil {
		t.Fatal(err)
	}
	if err := os.Chtimes(path, before.ModTime(), before.ModTime()); err != nil {
		t.Fatal(err)
	}
}

var large = map[string]string{SingleFile: safetensors(`{"a":{"dtype":"F32","shape":[65536],"data_offsets":[0,262144]}}`, strings.Repeat("x", 262144))}

func TestADigestFollowsTheContentsAlone(t *testing.T) {
	known, dir := t.TempDir(), folder(t, large)
	original := digest(t, dir, known)
	if entries, _ := os.ReadDir(known); len(entries) != 0 {
		t.Error("the digest of a file that has only just changed is remembered")
	}
	now = func() time.Time { return time.Now().Add(time.Hour) }
	defer func() { now = time.Now }()
	if digest(t, dir, known) != original || digest(t, folder(t, large), known) != original {
		t.Error("the same weights have another digest")
	}
	editInPlace(t, filepath.Join(dir, SingleFile))
	if digest(t, dir, known) == original {
		t.Error("weights that were edited in place have the same digest")
	}
}

func TestAKnownFileIsNotHashedAgain(t *testing.T) {
	now = func() time.Time { return time.Now().Add(time.Hour) }
	defer func() { now = time.Now }()
	known, dir := t.TempDir(), folder(t, large)
	original := digest(t, dir, known)
	entries, _ := os.ReadDir(known)
	diskcache.New(known).Put(entries[0].Name(), []byte("planted"))
	if digest(t, dir, known) == original {
		t.Error("the remembered digest was not used")
	}
}

func TestAStalledFolderOfDigestsIsDoneWithout(t *testing.T) {
	now = func() time.Time { return time.Now().Add(time.Hour) }
	defer func() { now = time.Now }()
	known, dir := t.TempDir(), folder(t, large)
	original := digest(t, dir, known)
	entries, _ := os.ReadDir(known)
	// Reading a pipe that nobody writes to waits as a stalled disk does.
	entry := filepath.Join(known, entries[0].Name())
	if err := errors.Join(os.Remove(entry), syscall.Mkfifo(entry, 0o600)); err != nil {
		t.Fatal(err)
	}
	pipe, err := os.OpenFile(entry, os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer pipe.Close()
	if digest(t, dir, known) != original {
		t.Error("the same weights have another digest")
	}
}

func TestWeightsThatChangeWhileTheyAreReadHaveNoDigest(t *testing.T) {
	dir := folder(t, large)
	wait := startDigest(t, dir, t.TempDir())
	editInPlace(t, filepath.Join(dir, SingleFile))
	if _, err := wait(); err == nil || !strings.Contains(err.Error(), "changed while it was being read") {
		t.Errorf("got %v", err)
	}
}
