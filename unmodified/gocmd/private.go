package gocmd

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// The packages of other modules that Duet uses are compiled under private import paths, as if
// they were vendored. So a program can hold its own version of a module beside Duet's.

const privatePrefix = duetModule + "/vendor/"

// These flags are given through -gcflags, which puts them into the keys of Go's build cache, and
// are removed before the compiler runs.
const (
	// privateFlag keeps a private copy apart from the ordinary build of the same package.
	privateFlag = "-duet-private"

	// againstProgramFlag marks a package to compile against the program's archives. A digest of
	// their fingerprints follows it.
	againstProgramFlag = "-duet-against-program="
)

func inDuet(path string) bool { return strings.HasPrefix(path, duetModule+"/") }

// isThirdParty reports whether a package is neither Duet's nor the standard library's.
func isThirdParty(path string) bool {
	first, _, _ := strings.Cut(path, "/")
	return strings.Contains(first, ".") && !inDuet(path)
}

// linkedPath returns the import path that one of Duet's dependencies has in the program.
func linkedPath(path string) string {
	if isThirdParty(path) {
		return privatePrefix + path
	}
	return path
}

// privateFlags returns the go command's flags that mark the packages of each module that Duet uses.
func privateFlags(s source) (flags []string, err error) {
	sums, err := os.ReadFile(filepath.Join(s.Dir, "go.sum"))
	for line := range strings.Lines(string(sums)) {
		if fields := strings.Fields(line); len(fields) == 3 && !strings.HasSuffix(fields[1], "/go.mod") {
			flags = append(flags, "-gcflags="+fields[0]+"/...="+privateFlag)
		}
	}
	return flags, err
}

// makePackagePrivate changes the path under which the compiler or assembler names its symbols.
func (t *toolCall) makePackagePrivate() {
	if path := t.flag("-p"); t.BuildsDuet && isThirdParty(path) {
		t.setFlag("-p", linkedPath(path))
	}
}

// redirectImports points the imports of one of Duet's packages at the archives that will be linked.
func (t *toolCall) redirectImports() error {
	isAgainstProgram := func(arg string) bool { return strings.HasPrefix(arg, againstProgramFlag) }
	p := program{importsDuet: t.ProgramImportsDuet}
	if slices.ContainsFunc(t.args, isAgainstProgram) {
		var err error
		p.importConfig, err = readImportConfig(t.ProgramImports)
		if err != nil {
			return err
		}
	}
	t.args = slices.DeleteFunc(t.args, func(arg string) bool { return arg == privateFlag || isAgainstProgram(arg) })

	imports, err := readImportConfig(t.flag("-importcfg"))
	if err != nil {
		return err
	}
	archives := map[string]string{}
	for path, archive := range imports.archives {
		if p.supplies(path) {
			archives[path] = p.archives[path]
			continue
		}
		archives[linkedPath(path)] = archive
		if isThirdParty(path) {
			imports.otherLines = append(imports.otherLines, "importmap "+path+"="+linkedPath(path))
		}
	}
	imports.archives = archives
	return t.setImports(imports)
}
