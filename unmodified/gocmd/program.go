package gocmd

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// A program is the set of archives that the go command is about to link.
type program struct {
	importConfig
	// importsDuet is set if it has one of the packages of Duet's that preload needs.
	importsDuet bool
}

func (p program) has(path string) bool { return p.archives[path] != "" }

// supplies reports whether Duet must use the program's archive of a package. There can be only one
// standard library and one Duet. A program that imports Duet has chosen the versions of Duet's
// dependencies too, and their types may appear in its API.
func (p program) supplies(path string) bool {
	return p.has(path) && (p.importsDuet || !isThirdParty(path))
}

// cgoPackage names a package that has C code, apart from Duet's and the standard library's, or is empty.
func (p program) cgoPackage(goroot string) string {
	if loader := "github.com/ebitengine/purego"; p.has(loader) { // it calls C libraries without cgo
		return loader
	}
	if !p.has("runtime/cgo") {
		return ""
	}
	for _, path := range slices.Sorted(maps.Keys(p.archives)) {
		// The linker reports an archive that cannot be read.
		if o, _ := readObject(p.archives[path]); slices.Contains(o.imports, "runtime/cgo") && !inDuet(path) {
			if _, err := os.Stat(filepath.Join(goroot, "src", path)); err != nil {
				return path
			}
		}
	}
	return ""
}

// checkLayout refuses a version of Duet whose packages do without one that ours import. The compiler
// would not notice, but nothing would then set that package up.
func (p program) checkLayout(ours []builtPackage) error {
	for _, built := range ours {
		for _, imported := range built.Imports {
			if inDuet(imported) && p.has(built.ImportPath) && !p.has(imported) {
				return p.doesNotFit(fmt.Errorf("its package %s does not use %s", built.ImportPath, imported))
			}
		}
	}
	return nil
}

func (p program) doesNotFit(cause error) error {
	return fmt.Errorf("the program imports %s, which does not fit this duet; require the version that `duet version` prints, "+
		"or build with the duet of the program's version: %w", p.duetVersion(), cause)
}

// duetVersion describes the version of Duet's module that the program requires, for a message.
func (p program) duetVersion() string {
	for _, line := range p.otherLines {
		quoted, isBuildInfo := strings.CutPrefix(line, "modinfo ")
		if !isBuildInfo {
			continue
		}
		info, _ := strconv.Unquote(quoted)
		if _, rest, found := strings.Cut(info, "\t"+duetModule+"\t"); found {
			// The next line names the replacement, if there is one.
			own, next, _ := strings.Cut(rest, "\n")
			version, _, _ := strings.Cut(own, "\t")
			if replacement, replaced := strings.CutPrefix(next, "=>\t"); replaced {
				replacement, _, _ = strings.Cut(replacement, "\t")
				version += " => " + replacement
			}
			return duetModule + " " + version
		}
	}
	return "a version of " + duetModule
}
