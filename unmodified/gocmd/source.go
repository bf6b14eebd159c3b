package gocmd

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// A source is a copy of Duet's module on the disk.
type source struct{ Dir, Digest string }

// unusedSourceLifetime is as long as Go's build cache keeps what it does not use.
const unusedSourceLifetime = 5 * 24 * time.Hour

// sourceFiles maps the paths of a module's files to their contents.
type sourceFiles map[string][]byte

// readSource reads from module the files and folders that are at the top of embedded, without the tests.
func readSource(embedded, module fs.FS) (sourceFiles, error) {
	tops, err := fs.ReadDir(embedded, ".")
	if err != nil {
		return nil, err
	}
	files := sourceFiles{}
	for _, top := range tops {
		err := fs.WalkDir(module, top.Name(), func(path string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
			case entry.IsDir() && entry.Name() == "testdata":
				return fs.SkipDir
			case entry.Type().IsRegular() && !strings.HasSuffix(path, "_test.go"):
				files[path], err = fs.ReadFile(module, path)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

// digestOf covers the files whose paths start with prefix.
func (files sourceFiles) digestOf(prefix string) string {
	var parts []string
	for _, path := range slices.Sorted(maps.Keys(files)) {
		if strings.HasPrefix(path, prefix) {
			parts = append(parts, path, string(files[path]))
		}
	}
	return digest(parts...)
}

func digest(parts ...string) string {
	h := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(h, "%d %s", len(part), part)
	}
	return hex.EncodeToString(h.Sum(nil)[:12])
}

// unpackSource writes the embedded module into a folder of cache, unless it is there already.
func unpackSource(embedded fs.FS, cache string) (source, error) {
	files, err := readSource(embedded, embedded)
	if err != nil {
		return source{}, err
	}
	s := source{Digest: files.digestOf("")}
	s.Dir = filepath.Join(cache, s.Digest)
	if files.areIn(s.Dir) {
		now := time.Now()
		_ = os.Chtimes(s.Dir, now, now) // It only postpones removeUnused.
		return s, nil
	}
	removeUnused(cache)
	for path, content := range files {
		if err := writeAtomically(filepath.Join(s.Dir, path), content); err != nil {
			return s, fmt.Errorf("unpack Duet's source: %w; set GOCACHE to a folder that you can write to", err)
		}
	}
	return s, nil
}

// areIn compares contents, since whatever cleans the cache may have removed or cut some files.
func (files sourceFiles) areIn(dir string) bool {
	for path, content := range files {
		if found, err := os.ReadFile(filepath.Join(dir, path)); err != nil || !slices.Equal(found, content) {
			return false
		}
	}
	return true
}

// writeAtomically lets several commands unpack the same source while others compile it.
func writeAtomically(path string, content []byte) error {
	// The go command ignores files whose names start with a dot.
	partial := filepath.Join(filepath.Dir(path), "."+rand.Text())
	if err := writeFile(partial, content); err != nil {
		return err
	}
	return os.Rename(partial, path)
}

func writeFile(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return os.WriteFile(path, content, 0o666)
}

// removeUnused removes the sources that other versions of duet left. One that stays only takes space.
func removeUnused(cache string) {
	entries, _ := os.ReadDir(cache)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > unusedSourceLifetime {
			_ = os.RemoveAll(filepath.Join(cache, entry.Name()))
		}
	}
}

// useCheckout takes the module from dir, whose edits must be the ones that this program makes.
func useCheckout(embedded fs.FS, dir string) (s source, err error) {
	s.Dir, err = filepath.Abs(dir)
	if err != nil {
		return s, err
	}
	theirs, err := readSource(embedded, os.DirFS(s.Dir))
	if err != nil {
		return s, fmt.Errorf("DUET_GO_SOURCE=%s is not a checkout of Duet (%w); correct or unset it", dir, err)
	}
	ours, err := readSource(embedded, embedded)
	if err != nil {
		return s, err
	}
	const hooks = "unmodified/hooks/"
	if theirs.digestOf(hooks) != ours.digestOf(hooks) {
		return s, fmt.Errorf("%s in DUET_GO_SOURCE=%s is not what this duet was built from; build duet again from that checkout", hooks, dir)
	}
	s.Digest = theirs.digestOf("")
	return s, nil
}
