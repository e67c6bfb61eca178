package engine

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"radish/internal/compute/diskcache"
	"radish/internal/model/checkpoint"
	"radish/internal/model/quant"
)

// The disk tier gives one process the slots that another computed, so it must know all that decides their
// bytes. This file gathers that. What is left out here shows up as wrong tokens, and what is needlessly
// included only as misses.

// arithmeticVersion stands for this release's own code. Raise it with any change to the bytes that a
// model leaves in its slots: to a family's program, to the reading of weights, or to the CPU's kernels or
// layout. CUDA's sources are hashed, but what Go gives them is not: their constants, the compiler's options
// and the layout of a slot. No test notices a change to those.
const arithmeticVersion = 1

// identity collects what decides the bytes in the slots, while a model starts.
type identity struct {
	// digests is nil without a disk tier. Nothing is then read or hashed.
	digests *diskcache.Cache
	// parts each give one line. They may wait for a hash.
	parts []func() (string, error)
}

func newIdentity(options Options) identity {
	if options.DigestDir == "" {
		return identity{}
	}
	return identity{digests: diskcache.New(options.DigestDir)}
}

// add notes a choice that changes the slots' bytes.
func (i *identity) add(label string, values ...any) {
	line := fmt.Sprintf("%s: %+v", label, values)
	i.parts = append(i.parts, func() (string, error) { return line, nil })
}

// addModel notes the config and the weights of a model that writes to the slots, and starts hashing the
// weights. files is nil for dummy ones, and otherwise stays open until lines has returned.
func (i *identity) addModel(role, dir string, files *checkpoint.Checkpoint) {
	if i.digests == nil {
		return
	}
	for _, name := range append([]string{"config.json"}, quant.SideFiles...) {
		data, err := os.ReadFile(filepath.Join(dir, name))
		if !errors.Is(err, fs.ErrNotExist) {
			i.parts = append(i.parts, func() (string, error) { return fmt.Sprintf("%s %s: %x", role, name, sha256.Sum256(data)), err })
		}
	}
	if files == nil {
		i.add(role+" weights", "dummy")
		return
	}
	wait := files.StartDigest(i.digests)
	i.parts = append(i.parts, func() (string, error) {
		digest, err := wait()
		return role + " weights: " + digest, err
	})
}

func (i *identity) lines() (lines []string, err error) {
	for _, part := range i.parts {
		line, err := part()
		if err != nil {
			return nil, err
		}
		lines = append(lines, line)
	}
	return lines, nil
}

// identify sets the Identity of an engine that is otherwise ready.
func (s *starter) identify() error {
	if s.identity.digests == nil {
		return nil
	}
	s.identity.add("arithmetic version", arithmeticVersion)
	s.identity.add("device", s.Info.Device, s.Info.DType, s.running.Arithmetic())
	s.identity.add("formats", s.Info.Quantization, s.built.Formats(), s.Info.KVCacheDType)
	s.identity.add("slots", s.running.HostSlotBytes(), s.Info.Caches)
	s.identity.add("embedding", s.options.IsEmbedding)
	err := s.readWeights(func() (err error) {
		s.Identity, err = s.identity.lines()
		return err
	})
	if err == nil {
		s.phases.done("identify the weights")
	}
	return err
}
