package gocmd

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/duet/duet/unmodified/stdedit"
)

// initOrderEdit makes the runtime initialise preload, and what it imports, before other packages.
//
// An import in the main package is not enough: the linker sorts packages that do not depend on
// each other by name. Its order stays valid within each of the two groups, since nothing in the
// first imports anything in the second. doInit1 skips a package that it has done already.
var initOrderEdit = stdedit.Package{
	Path:  "runtime",
	Edits: []stdedit.Edit{{Func: "doInit", Signature: "func doInit(ts []*initTask)", Prologue: "duetInitFirst(ts)"}},
	Files: []stdedit.File{{Name: "initorder.go", Source: `package runtime

import "unsafe"

// duetFirstPackages is set by the linker. Each name in it is followed by a space.
var duetFirstPackages string

func duetInitFirst(tasks []*initTask) {
	for _, t := range tasks {
		firstFunc := *(*uintptr)(add(unsafe.Pointer(t), unsafe.Sizeof(*t)))
		if duetIsFirst(funcpkgpath(findfunc(firstFunc))) {
			doInit1(t)
		}
	}
}

func duetIsFirst(name string) bool {
	for start, end := 0, 0; end < len(duetFirstPackages); end++ {
		if duetFirstPackages[end] == ' ' {
			if duetFirstPackages[start:end] == name {
				return true
			}
			start = end + 1
		}
	}
	return false
}
`}},
}

// initOrderFlag returns the linker's flag that lists the packages to initialise first.
//
// It follows the imports in the archives themselves, since tests, coverage and the program's own
// version of Duet all add some that Duet's source does not show.
func initOrderFlag(archives map[string]string) (string, error) {
	first := map[string]bool{preloadPackage: true}
	for queue := []string{preloadPackage}; len(queue) > 0; queue = queue[1:] {
		archive, found := archives[queue[0]]
		if !found {
			return "", fmt.Errorf("the link lacks package %s, which Duet needs; run `go clean -cache`", queue[0])
		}
		o, err := readObject(archive)
		if err != nil {
			return "", err
		}
		for _, imported := range o.imports {
			if !first[imported] {
				first[imported] = true
				queue = append(queue, imported)
			}
		}
	}
	flag := "-X=runtime.duetFirstPackages="
	for _, name := range slices.Sorted(maps.Keys(first)) {
		// Symbols have the dots of a path's last element escaped.
		dir, last := path.Split(name)
		flag += dir + strings.ReplaceAll(last, ".", "%2e") + " "
	}
	return flag, nil
}
