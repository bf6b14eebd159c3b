package static

import (
	"crypto/sha256"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
)

// isDotted reports whether a name has an element that starts with a dot.
// The directory /.well-known itself is public (RFC 8615).
func isDotted(name string) bool {
	if first, rest, _ := strings.Cut(name, "/"); first == ".well-known" {
		name = rest
	}
	return strings.HasPrefix(name, ".") || strings.Contains(name, "/.")
}

// PrivateFiles are never served, under whatever name or link they are asked for.
// Add them all before any Site uses the set. A nil set is empty.
type PrivateFiles struct {
	paths  []string
	copies map[int64][][sha256.Size]byte // digests, by the file's size
}

// Add hides whichever file is at a path when a request comes. It ignores an empty path.
func (p *PrivateFiles) Add(path string) {
	if path != "" && !slices.Contains(p.paths, path) {
		p.paths = append(p.paths, path)
	}
}

// AddWithCopies also hides every file that has the same content as the one that is at the path now.
func (p *PrivateFiles) AddWithCopies(path string) {
	p.Add(path)
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return // reading a pipe would take its content from the caller
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return // the caller fails when it loads the file
	}
	if p.copies == nil {
		p.copies = map[int64][][sha256.Size]byte{}
	}
	p.copies[int64(len(content))] = append(p.copies[int64(len(content))], sha256.Sum256(content))
}

func (p *PrivateFiles) contain(file io.ReaderAt, info fs.FileInfo) bool {
	if p == nil {
		return false
	}
	for _, path := range p.paths {
		if private, err := os.Stat(path); err == nil && os.SameFile(private, info) {
			return true
		}
	}
	digests := p.copies[info.Size()]
	if len(digests) == 0 {
		return false
	}
	content, err := io.ReadAll(io.NewSectionReader(file, 0, info.Size()))
	return err != nil || slices.Contains(digests, sha256.Sum256(content))
}
