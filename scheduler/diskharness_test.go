package scheduler

import (
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"pgregory.net/rapid"

	"radish/internal/disktier"
	"radish/internal/step"
	"radish/internal/testutil/fake"
	"radish/internal/testutil/faultyfs"
	"radish/internal/wire"
)

// diskSetup describes a disk tier whose tasks run between the harness's steps, so that runs are repeatable.
type diskSetup struct {
	dir                  string
	blockTokens, buffers int
	maxBytes             int64
	// model tells the blocks of one model from another's.
	model  string
	inject func(operation string) faultyfs.Fault
	// shuffle, if set, runs only some of the tasks before each step, and in any order.
	shuffle *rand.Rand
}

// testDisk is a harness's disk. Most of its methods do nothing if it is nil.
type testDisk struct {
	diskSetup
	h     *harness
	fs    *faultyfs.FS
	tasks []func()
	// isStalled keeps every task waiting.
	isStalled bool
	isInTask  bool
	answers   []wire.DiskAnswer
}

func (h *harness) openDisk(given *diskSetup, model *fake.Model) *disktier.Config {
	if given == nil {
		return nil
	}
	d := &testDisk{diskSetup: *given, h: h, fs: &faultyfs.FS{}}
	d.fs.Inject = func(operation string) faultyfs.Fault {
		if !d.isInTask {
			h.t.Fatalf("the step loop called the file system's %s", operation)
		}
		if given.inject == nil {
			return faultyfs.None
		}
		return given.inject(operation)
	}
	h.disk = d
	return &disktier.Config{
		Options:  disktier.Options{Dir: given.dir, MaxBytes: given.maxBytes},
		Identity: []string{given.model}, Memory: model, FS: d.fs, BlockTokens: given.blockTokens,
		Clock: func() time.Duration { return h.now },
		Go:    func(task func()) { d.tasks = append(d.tasks, task) },
	}
}

// timed makes a step take time on the clock, so that a scheduler with a disk can measure its rate.
func (h *harness) timed(model step.Model) step.Model { return timedModel{model, h} }

type timedModel struct {
	step.Model
	h *harness
}

func (m timedModel) Wait() (*step.Result, error) {
	if m.h.disk != nil {
		m.h.now += stepTime / 10
	}
	return m.Model.Wait()
}

func (d *testDisk) hasTasks() bool { return d != nil && !d.isStalled && len(d.tasks) > 0 }

func (d *testDisk) runTasks() {
	for d.hasTasks() && (d.shuffle == nil || d.shuffle.IntN(5) > 0) {
		i := 0
		if d.shuffle != nil {
			i = d.shuffle.IntN(len(d.tasks))
		}
		task := d.tasks[i]
		d.tasks = slices.Delete(d.tasks, i, i+1)
		d.isInTask = true
		task()
		d.isInTask = false
	}
}

func (d *testDisk) record(update *wire.Update) {
	if d != nil {
		d.answers = append(d.answers, update.DiskAnswers...)
	}
}

// keepThroughFlush kills the disk's process, so that the blocks are there for the next one.
func (d *testDisk) keepThroughFlush() {
	if d != nil {
		d.fs.Inject = func(string) faultyfs.Fault { return faultyfs.Kill }
	}
}

// command sends a DiskCommand, and returns its answer's error.
func (d *testDisk) command(drains bool) string {
	answered := len(d.answers)
	d.h.s.Handle(&wire.Command{Disk: &wire.DiskCommand{ID: 1, Drain: drains}})
	for len(d.answers) == answered {
		d.h.step()
	}
	return d.answers[answered].Err
}

// blocks lists the files of all models' blocks.
func (d *diskSetup) blocks() (paths []string) {
	_ = filepath.WalkDir(d.dir, func(path string, _ fs.DirEntry, _ error) error {
		if strings.HasSuffix(path, ".block") {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}

// disturb does one of the things that can happen to a disk tier while requests run.
func (d *testDisk) disturb(t *rapid.T) {
	blocks := d.blocks()
	switch event := rapid.IntRange(0, 9).Draw(t, "disturbance"); {
	case event == 9:
		d.h.s.Handle(&wire.Command{Disk: &wire.DiskCommand{ID: 1}})
	case event >= 7:
		d.h.s.Handle(&wire.Command{Disk: &wire.DiskCommand{ID: 1, Drain: true}})
	case event >= 5:
		d.isStalled = true
		for range 40 {
			d.h.step()
		}
		d.isStalled = false
	case len(blocks) == 0:
	case event == 4:
		_ = os.Remove(blocks[rapid.IntRange(0, 999).Draw(t, "deleted")%len(blocks)])
	default:
		// One block takes the place of another, with a checksum that is right in itself.
		from := blocks[rapid.IntRange(0, 999).Draw(t, "moved")%len(blocks)]
		_ = os.Rename(from, blocks[rapid.IntRange(0, 999).Draw(t, "replaced")%len(blocks)])
	}
}
