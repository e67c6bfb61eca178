package trace

import (
	"archive/tar"
	"bufio"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"radish/bench/internal/jsonl"
)

// ReadPath reads the trace in a file, or the conversation files in a folder and its subfolders.
func ReadPath(name string, options Options) (*Trace, error) {
	f, err := os.Open(name)
	if err != nil {
		return nil, fmt.Errorf("cannot read the trace: %w", err)
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.IsDir() {
		return Read(f, name, options)
	}
	return read(name, options, func(r *reader, sum io.Writer) error { return r.readFolder(os.DirFS(name), sum) })
}

// Read parses a trace, or a tar archive of conversation files, gzipped or not. Errors give name, the line and the field.
func Read(from io.Reader, name string, options Options) (*Trace, error) {
	return read(name, options, func(r *reader, sum io.Writer) error {
		content, err := jsonl.Decompress(io.TeeReader(from, sum))
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		switch {
		case hasMagic(content, 257, "ustar\x00") || hasMagic(content, 257, "ustar  \x00"):
			return r.readArchive(content)
		case hasMagic(content, 0, "PK\x03\x04"):
			return fmt.Errorf("%s is a zip archive: unpack it, and give the folder or the file", name)
		case hasMagic(content, 0, "version https://git-lfs"):
			return fmt.Errorf("%s is only a Git LFS pointer: fetch the trace with git lfs pull", name)
		}
		return r.readFile(content, name)
	})
}

// read has fill give a reader its files, and the checksum their bytes.
func read(name string, options Options, fill func(r *reader, sum io.Writer) error) (*Trace, error) {
	r, err := newReader(name, options)
	if err != nil {
		return nil, err
	}
	sum := sha256.New()
	if err := fill(r, sum); err != nil {
		return nil, err
	}
	r.SHA256 = hex.EncodeToString(sum.Sum(nil))
	return r.finish()
}

func hasMagic(content *bufio.Reader, offset int, magic string) bool {
	head, _ := content.Peek(offset + len(magic)) // A read error comes up again when the content is consumed.
	return len(head) > offset && string(head[offset:]) == magic
}

// isConversationFile leaves out hidden files and folders, such as those that macOS adds.
func isConversationFile(name string) bool {
	isHidden := func(part string) bool { return strings.HasPrefix(part, ".") && part != ".." }
	if slices.ContainsFunc(strings.Split(path.Clean(name), "/"), isHidden) {
		return false
	}
	return strings.HasSuffix(strings.TrimSuffix(strings.ToLower(name), ".gz"), ".json")
}

func (r *reader) readFolder(folder fs.FS, sum io.Writer) error {
	r.manyFiles = true
	return fs.WalkDir(folder, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return fmt.Errorf("%s: %w", r.name, err)
		}
		if entry.IsDir() || !isConversationFile(name) {
			return nil
		}
		f, err := folder.Open(name)
		if err != nil {
			return fmt.Errorf("%s: %w", r.name, err)
		}
		defer f.Close()
		return r.readFile(io.TeeReader(f, sum), filepath.Join(r.name, name))
	})
}

func (r *reader) readArchive(content io.Reader) error {
	r.manyFiles = true
	archive := tar.NewReader(content)
	for {
		member, err := archive.Next()
		if errors.Is(err, io.EOF) {
			// The padding counts towards the checksum, and gzip checks its own at the very end.
			if _, err = io.Copy(io.Discard, content); err == nil {
				return nil
			}
		}
		if err != nil {
			return fmt.Errorf("%s: the archive is cut short or damaged: %w", r.name, err)
		}
		if member.Typeflag != tar.TypeReg || !isConversationFile(member.Name) {
			continue
		}
		if err := r.readFile(archive, r.name+"/"+path.Clean(member.Name)); err != nil {
			return err
		}
	}
}
