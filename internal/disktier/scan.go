package disktier

import (
	"cmp"
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"time"
)

// Only regular files with these names, in folders with these names, are ever counted or deleted.
var (
	modelPattern     = regexp.MustCompile(`^[0-9a-f]{32}$`)
	shardPattern     = regexp.MustCompile(`^[0-9a-f]{2}$`)
	blockPattern     = regexp.MustCompile(`^[0-9a-f]{64}-(\d{1,9})\.block$`)
	temporaryPattern = regexp.MustCompile(`^[0-9a-f]{32}-[A-Z2-7]{26}\.tmp$`)
	digestPattern    = regexp.MustCompile(`^[0-9a-f]{32}$`)
)

const (
	// useResolution is that of the times of use. A block that many prompts share is touched only so often.
	useResolution = time.Second
	// maxVictims bounds what a scan keeps in memory, and victimsLifetime how long that is relied on.
	maxVictims      = 1 << 16
	victimsLifetime = 10 * time.Minute
	// A temporary file is left over from a crash once it is this old.
	temporaryLifetime = time.Minute
	// A digest is made again after this long, so that those of deleted weights do not pile up.
	digestLifetime = 30 * 24 * time.Hour
	// digestMagic begins each entry of a diskcache.Cache.
	digestMagic = "radish cuda cache"
)

// file is what eviction needs to know of a block.
type file struct {
	path  string
	bytes int64
	// usedAt is in Unix nanoseconds.
	usedAt int64
	depth  int
}

// evictionOrder puts first what was used first, and of that the deepest. A use of a block is also one
// of all before it, so a sequence loses its end first and no block outlives those that it needs.
func evictionOrder(a, b file) int {
	return cmp.Or(cmp.Compare(a.usedAt, b.usedAt), cmp.Compare(b.depth, a.depth))
}

// victims lists the blocks to evict next, as the last scan found them.
type victims struct {
	files     []file
	scannedAt time.Time
}

func (v *victims) add(f file) {
	v.files = append(v.files, f)
	if len(v.files) == 2*maxVictims {
		v.sort()
	}
}

func (v *victims) sort() {
	slices.SortFunc(v.files, evictionOrder)
	v.files = v.files[:min(len(v.files), maxVictims)]
}

func (v *victims) first() (f file, found bool) {
	if len(v.files) == 0 || time.Since(v.scannedAt) > victimsLifetime {
		return file{}, false
	}
	return v.files[0], true
}

func (v *victims) dropFirst() { v.files = v.files[1:] }

// forgetRecent drops the blocks that were in use during the scan. They may gain a successor without their time changing.
func (v *victims) forgetRecent() {
	recent := v.scannedAt.Truncate(useResolution).UnixNano()
	for len(v.files) > 0 && v.files[len(v.files)-1].usedAt >= recent {
		v.files = v.files[:len(v.files)-1]
	}
}

// scan counts all models' blocks and finds the next victims. The caller holds mu. Replicas go on writing meanwhile.
func (s *store) scan() error {
	var addedBefore int64
	err := s.withUsage(func(u *usage) error {
		addedBefore = u.addedBytes
		return nil
	})
	if err != nil {
		return err
	}
	found := victims{scannedAt: time.Now()}
	var bytes int64
	// Temporary files come first, so that one which is renamed meanwhile is seen at least once.
	err = s.eachFile(s.incoming(), temporaryPattern, func(f file) {
		if !s.removeIfOlder(f, temporaryLifetime) {
			bytes += f.bytes
		}
	})
	models, listErr := s.folders(s.options.Root(), modelPattern)
	err = cmp.Or(err, listErr)
	for _, model := range models {
		err = cmp.Or(err, s.eachBlock(model, func(f file) {
			bytes += f.bytes
			found.add(f)
		}))
	}
	if err != nil {
		return err
	}
	s.removeOldDigests()
	found.sort()
	s.victims = found
	return s.withUsage(func(u *usage) error {
		u.usedBytes = bytes + max(u.addedBytes-addedBefore, 0)
		u.isCounted = true
		return nil
	})
}

// removeOldDigests looks into each file first, since other programs also name files by 32 hex digits.
// Digests are tiny, so an error does not matter.
func (s *store) removeOldDigests() {
	dir := s.options.DigestDir()
	if info, err := s.fs.Stat(dir); err != nil || !info.IsDir() {
		return
	}
	_ = s.eachFile(dir, digestPattern, func(f file) {
		if s.beginsWith(f.path, digestMagic) {
			s.removeIfOlder(f, digestLifetime)
		}
	})
}

func (s *store) beginsWith(path, prefix string) bool {
	in, err := s.fs.Open(path)
	if err != nil {
		return false
	}
	defer in.Close()
	found := make([]byte, len(prefix))
	_, err = io.ReadFull(in, found)
	return err == nil && string(found) == prefix
}

func (s *store) removeIfOlder(f file, age time.Duration) (removed bool) {
	return time.Since(time.Unix(0, f.usedAt)) > age && s.fs.Remove(f.path) == nil
}

// eachBlock visits a model's blocks. It goes on after an error, and returns the first. If the model is
// another, which may be long gone, it removes the folders that are empty.
func (s *store) eachBlock(model string, visit func(file)) error {
	dir := filepath.Join(s.options.Root(), model)
	shards, err := s.folders(dir, shardPattern)
	for _, shard := range shards {
		isEmpty := true
		err = cmp.Or(err, s.eachFile(filepath.Join(dir, shard), blockPattern, func(f file) {
			isEmpty = false
			visit(f)
		}))
		if isEmpty && model != s.model {
			_ = s.fs.Remove(filepath.Join(dir, shard)) // It stays if it holds anything else.
		}
	}
	if len(shards) == 0 && model != s.model {
		_ = s.fs.Remove(dir) // The same.
	}
	return err
}

func (s *store) folders(dir string, pattern *regexp.Regexp) (names []string, err error) {
	entries, err := s.fs.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() && pattern.MatchString(entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	return names, unlessMissing(err)
}

// eachFile visits the files whose names match. The pattern's group, if it has one, is the depth.
func (s *store) eachFile(dir string, pattern *regexp.Regexp, visit func(file)) error {
	entries, err := s.fs.ReadDir(dir)
	err = unlessMissing(err)
	for _, entry := range entries {
		match := pattern.FindStringSubmatch(entry.Name())
		if match == nil || !entry.Type().IsRegular() {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		info, statErr := s.fs.Stat(path)
		if statErr != nil {
			err = cmp.Or(err, unlessMissing(statErr))
			continue
		}
		f := file{path: path, bytes: spaceFor(info.Size()), usedAt: info.ModTime().UnixNano()}
		if len(match) > 1 {
			f.depth, _ = strconv.Atoi(match[1]) // It has only a few digits.
		}
		visit(f)
		s.progress.Add(1)
	}
	return err
}
