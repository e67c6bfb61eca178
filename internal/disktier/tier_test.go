package disktier_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"radish/internal/compute/diskcache"
	"radish/internal/disktier"
	"radish/internal/step"
	"radish/internal/testutil/faultyfs"
	"radish/internal/wire"
)

// A block of these tests takes one unit of a file system.
const blockTokens, slotBytes, blockSpace = 4, 64, 4096

// replica is a tier whose tasks end before the calls that start them return.
type replica struct {
	*disktier.Tier
	t      testing.TB
	memory []byte
}

func (r *replica) Offloaded() (int, error) { return 0, nil }
func (r *replica) HostSlotBytes() int      { return slotBytes }

func (r *replica) ReadHostSlots(dst []byte, first int) error {
	copy(dst, r.memory[first*slotBytes:])
	return nil
}

func (r *replica) WriteHostSlots(src []byte, first int) error {
	copy(r.memory[first*slotBytes:], src)
	return nil
}

func open(t testing.TB, config disktier.Config) *replica {
	r := &replica{t: t, memory: make([]byte, 2*blockTokens*slotBytes)}
	config.Info.PageSize, config.Info.StagingSlots = 1, 2*blockTokens
	config.Memory, config.BlockTokens = r, blockTokens
	config.Go = func(task func()) { task() }
	if config.FS == nil {
		config.FS = &faultyfs.FS{}
	}
	r.Tier = disktier.Open(config)
	return r
}

func in(dir string, maxBlocks int64) disktier.Config {
	return disktier.Config{Options: disktier.Options{Dir: dir, MaxBytes: maxBlocks * blockSpace}}
}

func sequence(seed, blocks int) (ids []int32) {
	for i := range blocks * blockTokens {
		ids = append(ids, int32(0x01020304+1000*seed+i))
	}
	return ids
}

// contents stands for the KV of a block.
func contents(ids []int32, b disktier.Block) []byte {
	data := make([]byte, b.Slots()*slotBytes)
	var seed [32]byte
	copy(seed[:], fmt.Sprint(ids[0], b.Start, b.Save))
	_, _ = rand.NewChaCha8(seed).Read(data)
	return data
}

// put stores a sequence that was last used so many minutes ago.
func (r *replica) put(ids []int32, minutesAgo int, saves ...int) {
	for _, b := range r.Survey(wire.Namespace{}, ids, saves, time.Duration(minutesAgo)*time.Minute).Missing {
		first := r.Reserve()
		copy(r.memory[first*slotBytes:], contents(ids, b))
		r.Write(b, first)
	}
}

// get returns how far a sequence can be read back. Any wrong byte fails the test.
func (r *replica) get(ids []int32) (position int) {
	r.t.Helper()
	search := r.Search(wire.Namespace{}, ids, 0, len(ids))
	for _, b := range search.Blocks {
		read := r.Read(b)
		r.Release(read)
		if read.Failed {
			return b.Start
		}
		if want := contents(ids, b); !bytes.Equal(r.memory[read.FirstSlot*slotBytes:][:len(want)], want) {
			r.t.Fatalf("the block at %d came back with other bytes", b.Start)
		}
	}
	return search.Position
}

// files lists the blocks in a folder, with those that are being written.
func files(dir string) (paths []string) {
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		if strings.HasSuffix(path, ".block") || strings.HasSuffix(path, ".tmp") {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestFilesArePrivateAndHoldNoIDs(t *testing.T) {
	config := in(filepath.Join(t.TempDir(), "new"), 0)
	config.Info.Caches = step.Caches{StateSlots: 5}
	ids := sequence(1, 3)
	open(t, config).put(ids, 0, 10)
	equal(t, "the position found", open(t, config).get(ids), 10)
	must(t, filepath.Walk(config.Dir, func(path string, info fs.FileInfo, _ error) error {
		data, _ := os.ReadFile(path)
		holdsID := slices.ContainsFunc(ids, func(id int32) bool {
			return bytes.Contains(data, binary.LittleEndian.AppendUint32(nil, uint32(id))) || strings.Contains(path, fmt.Sprint(id))
		})
		if mode := info.Mode(); mode != 0o600 && mode != fs.ModeDir|0o700 || holdsID {
			t.Errorf("%s has the mode %v; holds an id: %t", path, mode, holdsID)
		}
		return nil
	}))
}

func TestAnyChangeToABlockIsAMissAndIsRepaired(t *testing.T) {
	dir := faultyfs.MemoryDir(t)
	r, ids := open(t, in(dir, 0)), sequence(1, 1)
	r.put(ids, 0)
	path := files(dir)[0]
	good, err := os.ReadFile(path)
	must(t, err)
	var changes [][]byte
	for i := range good {
		flipped := slices.Clone(good)
		flipped[i] ^= 1 << (i % 8)
		changes = append(changes, flipped, good[:i])
	}
	for i, changed := range append(changes, append(slices.Clone(good), 0), make([]byte, len(good))) {
		must(t, os.WriteFile(path, changed, 0o600))
		equal(t, fmt.Sprint("the hit after change ", i), r.get(ids), 0)
		r.put(ids, 0)
		equal(t, "the hit once it has been written again", r.get(ids), blockTokens)
	}
	equal(t, "damaged blocks", int(r.Stats().DamagedBlocks), len(good)+1)
}

// Each fault is put at each operation of a run that writes, evicts and reads.
func TestAFaultAtAnyPointCostsAtMostAMiss(t *testing.T) {
	const maxBlocks = 5
	dir := faultyfs.MemoryDir(t)
	first, second := sequence(1, 2), sequence(2, 2)
	for fault := faultyfs.Error; fault < faultyfs.Faults; fault++ {
		for at, operations := 0, 1; at < operations; at++ {
			config := in(dir, maxBlocks)
			must(t, os.RemoveAll(config.Root()))
			config.Info.Caches = step.Caches{StateSlots: 2}
			healthy := config
			operations = 0
			isTransferFault := fault == faultyfs.Short || fault == faultyfs.Torn || fault == faultyfs.Flipped
			config.FS = &faultyfs.FS{Inject: func(operation string) faultyfs.Fault {
				if operation == "Write" && len(files(config.Dir)) > maxBlocks {
					t.Fatalf("fault %d at operation %d: the files exceed the limit", fault, at)
				}
				isTransfer := strings.HasPrefix(operation, "Write") || operation == "Read" || operation == "ReadAt"
				if isTransferFault && !isTransfer {
					return faultyfs.None
				}
				if operations++; operations-1 == at {
					return fault
				}
				return faultyfs.None
			}}
			r := open(t, config)
			r.put(first, 2, 6)
			r.get(first)
			r.put(second, 1, 6)
			r.get(second)
			equal(t, "pending blocks", r.Stats().PendingBlocks, 0)

			// The next process finds no wrong byte, and is back to full hits once it has met the damage.
			next := open(t, healthy)
			for range 3 {
				next.get(second)
				next.put(second, 0, 6)
			}
			if hit, count := next.get(second), len(files(config.Dir)); hit != 6 || count > maxBlocks {
				t.Fatalf("fault %d at operation %d: afterwards the hit is %d, with %d files", fault, at, hit, count)
			}
			if next.Clear().Err != nil || len(files(config.Dir)) > 0 {
				t.Fatalf("fault %d at operation %d: clearing leaves %q", fault, at, files(config.Dir))
			}
		}
	}
}

func TestEvictionTakesTheEndOfTheLeastRecentSequence(t *testing.T) {
	dir := t.TempDir()
	a, b, c := sequence(1, 4), sequence(2, 4), sequence(3, 3)
	r := open(t, in(dir, 8))
	r.put(a, 30)
	r.put(b, 20)
	r.put(a[:2*blockTokens], 10)
	r = open(t, in(dir, 8))
	r.put(c, 5)
	hits := func() [3]int { return [3]int{r.get(a) / blockTokens, r.get(b) / blockTokens, r.get(c) / blockTokens} }
	equal(t, "blocks of each", hits(), [3]int{2, 3, 3})
	r.put(sequence(4, 2), 60)
	equal(t, "after an older sequence was offered", hits(), [3]int{2, 3, 3})
	r = open(t, in(dir, 4))
	equal(t, "after a start with a lower limit", hits(), [3]int{1, 0, 3})
	equal(t, "bytes in use", r.Stats().UsedBytes, 4*blockSpace)

	long := sequence(5, 9)
	r.put(long, 0)
	equal(t, "the hit of a sequence that is longer than the limit", r.get(long), 4*blockTokens)
	equal(t, "files", len(files(dir)), 4)
}

func TestReplicasAndModelsKeepOneLimitTogether(t *testing.T) {
	const maxBlocks = 12
	dir := t.TempDir()
	var group sync.WaitGroup
	for i := range 3 {
		config := in(dir, maxBlocks)
		config.Identity = []string{fmt.Sprint(i % 2)}
		// A file is created under the lock, so no other is created or evicted while these are counted.
		config.FS = &faultyfs.FS{Inject: func(operation string) faultyfs.Fault {
			isTemporary := func(path string) bool { return strings.HasSuffix(path, ".tmp") }
			if operation == "Create" && len(slices.DeleteFunc(files(dir), isTemporary)) >= maxBlocks {
				t.Error("a block is added to a full folder")
			}
			return faultyfs.None
		}}
		group.Go(func() {
			r := open(t, config)
			for seed := range 15 {
				r.put(sequence(seed+10*i, 3), 100-seed)
				r.get(sequence(seed, 3))
			}
		})
	}
	group.Wait()
	if count := len(files(dir)); count > maxBlocks || count < maxBlocks/2 {
		t.Errorf("%d blocks are left", count)
	}
}

func TestOldBlocksMakeWayOnAFullDisk(t *testing.T) {
	const room = 4
	for _, isForeseen := range []bool{true, false} {
		config := in(t.TempDir(), 0)
		config.MinFreeBytes = 1 << 20
		disk := &faultyfs.FS{}
		if isForeseen {
			disk.FreeBytes = func() int64 { return config.MinFreeBytes + int64(room-len(files(config.Dir)))*blockSpace }
		} else {
			disk.Inject = func(operation string) faultyfs.Fault {
				if operation == "Write" && len(files(config.Dir)) > room {
					return faultyfs.Full
				}
				return faultyfs.None
			}
		}
		config.FS = disk
		r := open(t, config)
		r.put(sequence(1, 4), 10)
		for range 3 {
			r.put(sequence(2, 2), 5)
		}
		equal(t, "the new sequence's hit", r.get(sequence(2, 2)), 2*blockTokens)
		equal(t, "there were errors", r.Stats().Errors > 0, !isForeseen)
	}
}

func TestTheFolderCanBeDeletedAtAnyTime(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "cache")
	r, ids := open(t, in(dir, 3)), sequence(1, 3)
	r.put(ids, 0)
	must(t, os.RemoveAll(dir))
	equal(t, "the hit", r.get(ids), 0)
	r.put(ids, 0)
	equal(t, "the hit once it has been written again", r.get(ids), len(ids))
	equal(t, "errors", r.Stats().Errors, 0)
}

func TestOtherFilesAreNeverDeleted(t *testing.T) {
	config := in(t.TempDir(), 2)
	r := open(t, config)
	r.put(sequence(1, 2), 10)
	shard, outside := filepath.Dir(files(config.Dir)[0]), t.TempDir()
	blockName := strings.Repeat("a", 64) + "-1.block"
	var others []string
	for _, dir := range []string{config.Dir, config.Root(), filepath.Join(config.Root(), "incoming"), config.DigestDir(), filepath.Dir(shard), shard} {
		others = append(others, filepath.Join(dir, "notes.block"), filepath.Join(dir, "x.tmp"), filepath.Join(dir, "mine", blockName))
	}
	others = append(others, filepath.Join(config.Dir, strings.Repeat("b", 32), "aa", blockName), filepath.Join(outside, "aa", blockName))
	longAgo := time.Now().AddDate(-1, 0, 0)
	for _, path := range others {
		must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		must(t, os.WriteFile(path, []byte("mine"), 0o600))
		must(t, os.Chtimes(path, longAgo, longAgo))
	}
	links := []string{filepath.Join(config.Root(), strings.Repeat("c", 32)), filepath.Join(shard, blockName)}
	for _, link := range links {
		must(t, os.Symlink(outside, link))
	}
	r = open(t, config)
	r.put(sequence(2, 2), 0)
	equal(t, "the old sequence's hit", r.get(sequence(1, 2)), 0)
	must(t, r.Clear().Err)
	for _, path := range slices.Concat(others, links) {
		if _, err := os.Lstat(path); err != nil {
			t.Error(err)
		}
	}
}

func TestOnlyItsOwnOldDigestsAreDeleted(t *testing.T) {
	config, linked := in(t.TempDir(), 0), in(t.TempDir(), 0)
	outside := t.TempDir()
	must(t, os.Mkdir(linked.Root(), 0o700))
	must(t, os.Symlink(outside, linked.DigestDir()))
	old, fresh, lookAlike := diskcache.Key("old"), diskcache.Key("fresh"), diskcache.Key("look-alike")
	longAgo := time.Now().AddDate(-1, 0, 0)
	for _, dir := range []string{config.DigestDir(), outside} {
		diskcache.New(dir).Put(old, nil)
		diskcache.New(dir).Put(fresh, nil)
		must(t, os.WriteFile(filepath.Join(dir, lookAlike), []byte("the notes of somebody else"), 0o600))
		must(t, os.Chtimes(filepath.Join(dir, old), longAgo, longAgo))
		must(t, os.Chtimes(filepath.Join(dir, lookAlike), longAgo, longAgo))
	}
	open(t, config)
	open(t, linked)
	for _, name := range []string{old, fresh, lookAlike} {
		_, err := os.Stat(filepath.Join(config.DigestDir(), name))
		equal(t, name+" is left", err == nil, name != old)
		_, err = os.Stat(filepath.Join(outside, name))
		must(t, err)
	}
}

func TestWhatACrashLeftIsDeletedOnceItIsOld(t *testing.T) {
	config := in(t.TempDir(), 0)
	killed := config
	killed.FS = &faultyfs.FS{Inject: func(operation string) faultyfs.Fault {
		if operation == "Rename" {
			return faultyfs.Kill
		}
		return faultyfs.None
	}}
	open(t, killed).put(sequence(1, 1), 0)
	equal(t, "bytes in use while it may be a replica's", open(t, config).Stats().UsedBytes, blockSpace)
	anHourAgo := time.Now().Add(-time.Hour)
	must(t, os.Chtimes(files(config.Dir)[0], anHourAgo, anHourAgo))
	equal(t, "bytes in use later", open(t, config).Stats().UsedBytes, 0)
	equal(t, "files", len(files(config.Dir)), 0)
}

func TestAnUnusableFolderIsRefusedWithTheReason(t *testing.T) {
	base := t.TempDir()
	file, linked, foreign := filepath.Join(base, "file"), filepath.Join(base, "linked"), filepath.Join(base, "foreign")
	must(t, os.WriteFile(file, nil, 0o600))
	must(t, os.Mkdir(linked, 0o700))
	must(t, os.Symlink(t.TempDir(), disktier.Options{Dir: linked}.Root()))
	cases := map[string]string{file: "not a directory", filepath.Join(file, "below"): "not a directory", linked: "is a link"}
	must(t, os.MkdirAll(disktier.Options{Dir: foreign}.Root(), 0o500))
	if os.Geteuid() == 0 {
		must(t, os.Chown(disktier.Options{Dir: foreign}.Root(), 12345, 12345))
		cases[foreign] = "belongs to the user 12345"
	}
	for dir, want := range cases {
		options := disktier.Options{Dir: dir}
		if _, err := options.Prepare(); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), dir) {
			t.Errorf("got %v, want %q", err, want)
		}
	}

	// A volume may have been opened to a group.
	options := disktier.Options{Dir: filepath.Join(base, "shared")}
	must(t, os.MkdirAll(options.Root(), 0o775))
	_, err := options.Prepare()
	must(t, err)
	info, _ := os.Stat(options.Root())
	entries, _ := os.ReadDir(options.Root())
	equal(t, "the mode", info.Mode().Perm(), 0o700)
	equal(t, "files left by the check", len(entries), 0)
}

// silentFS answers no MkdirAll until it is closed.
type silentFS struct {
	disktier.FS
	entered, closed chan struct{}
}

func (s silentFS) MkdirAll(string) error {
	close(s.entered)
	<-s.closed
	return fs.ErrClosed
}

func TestAStalledFolderIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		silent := silentFS{disktier.OS, make(chan struct{}), make(chan struct{})}
		disktier.OS = silent
		options := disktier.Options{Dir: t.TempDir()}
		if _, err := options.Prepare(); err == nil || !strings.Contains(err.Error(), "has not answered") {
			t.Errorf("got %v", err)
		}
		<-silent.entered
		disktier.OS = silent.FS
		close(silent.closed)
	})
}

func TestEachKeyHasItsOwnBlocksWhateverItsNumber(t *testing.T) {
	hit := func(dir, tenant, key string) int {
		config := in(dir, 0)
		config.Tenants = &disktier.Tenants{Names: map[string]string{tenant: key}}
		r, ids := open(t, config), sequence(1, 1)
		found := r.Search(wire.Namespace{Tenant: tenant}, ids, 0, len(ids)).Position
		for _, b := range r.Survey(wire.Namespace{Tenant: tenant}, ids, nil, 0).Missing {
			r.Write(b, r.Reserve())
		}
		return found
	}
	dir := t.TempDir()
	hit(dir, "key-1", "alice")
	equal(t, "another key with the same number", hit(dir, "key-1", "bob"), 0)
	equal(t, "the same key with another number", hit(dir, "key-2", "alice"), blockTokens)
}
