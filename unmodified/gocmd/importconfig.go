package gocmd

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
)

// An importConfig is the file that tells the compiler or the linker where each package is.
type importConfig struct {
	// archives maps import paths to files.
	archives   map[string]string
	otherLines []string
}

func readImportConfig(path string) (importConfig, error) {
	text, err := os.ReadFile(path)
	return parseImportConfig(string(text)), err
}

func parseImportConfig(text string) importConfig {
	c := importConfig{archives: map[string]string{}}
	for line := range strings.Lines(text) {
		line = strings.TrimSuffix(line, "\n")
		if entry, isArchive := strings.CutPrefix(line, "packagefile "); isArchive {
			path, archive, _ := strings.Cut(entry, "=")
			c.archives[path] = archive
		} else {
			c.otherLines = append(c.otherLines, line)
		}
	}
	return c
}

func (c importConfig) format() (text []byte) {
	for _, line := range c.otherLines {
		text = fmt.Appendln(text, line)
	}
	for _, path := range slices.Sorted(maps.Keys(c.archives)) {
		text = fmt.Appendf(text, "packagefile %s=%s\n", path, c.archives[path])
	}
	return text
}
