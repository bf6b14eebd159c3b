package gocmd

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// A builtPackage is what `go list -export` says of preload or of a package that it needs.
type builtPackage struct {
	ImportPath string
	// Export is the package's archive, in Go's build cache.
	Export  string
	Imports []string
}

// prepareLink adds Duet to a call of the linker.
func (t *toolCall) prepareLink() error {
	if t.flag("-importcfg") == "" {
		return nil
	}
	imports, err := readImportConfig(t.flag("-importcfg"))
	if err != nil {
		return err
	}
	p := program{importConfig: imports}
	if name := p.cgoPackage(t.goroot()); name != "" {
		fmt.Fprintf(os.Stderr, "duet: note: %s has C code, which cannot see the volumes of DUET_MOUNT\n", name)
		t.args = slices.Insert(t.args, 0, "-X="+preloadPackage+".cgoPackage="+name)
	}
	if !p.has(preloadPackage) {
		packages, err := t.buildDuetFor(&p)
		if err != nil {
			return err
		}
		for _, built := range packages {
			if !p.supplies(built.ImportPath) {
				p.archives[linkedPath(built.ImportPath)] = built.Export
			}
		}
	}
	order, err := initOrderFlag(p.archives)
	if err != nil {
		return err
	}
	t.args = slices.Insert(t.args, 0, order)
	return t.setImports(p.importConfig)
}

// goroot is found from the tool, which is in GOROOT/pkg/tool/OS_ARCH.
func (t *toolCall) goroot() string { return filepath.Join(t.path, "..", "..", "..", "..") }

// buildDuetFor returns archives of preload and all that it needs, which fit those of the program.
// It also finds out whether the program imports Duet.
func (t *toolCall) buildDuetFor(p *program) ([]builtPackage, error) {
	// The go command links several programs at once, and each would compile the same packages.
	defer lockFolder(t.Source.Dir)()

	flags, err := privateFlags(t.Source)
	if err != nil {
		return nil, err
	}
	flags = append(flags, "-tags="+strings.Join(t.tagsFor(*p), ","))
	packages, err := t.buildDuet(flags)
	if err != nil {
		return nil, fmt.Errorf("build Duet for the program: %w\nThe first build needs the modules in %s, from GOPROXY or the module cache",
			err, filepath.Join(t.Source.Dir, "go.mod"))
	}
	p.importsDuet = slices.ContainsFunc(packages, func(built builtPackage) bool { return inDuet(built.ImportPath) && p.has(built.ImportPath) })
	t.ProgramImportsDuet = p.importsDuet
	if err := p.checkLayout(packages); err != nil {
		return nil, err
	}
	again, err := recompileFlags(packages, *p)
	if err != nil || len(again) == 0 {
		return packages, err
	}
	packages, err = t.buildDuet(append(flags, again...))
	switch {
	case err != nil && p.importsDuet:
		return nil, p.doesNotFit(err)
	case err != nil:
		return nil, fmt.Errorf("build Duet against the program's standard library: %w", err)
	}
	return packages, nil
}

// tagsFor adds to the user's tags those that keep a program without cgo statically linked.
func (t *toolCall) tagsFor(p program) []string {
	tags := slices.Clone(t.Tags)
	if p.has("runtime/cgo") || slices.Contains(tags, "dpdk") {
		return tags
	}
	if !p.has("net") {
		tags = append(tags, "netgo")
	}
	if !p.has("os/user") {
		tags = append(tags, "osusergo")
	}
	return tags
}

// recompileFlags returns the go command's flags that compile against the program's archives each
// package that was compiled against different ones. The program's differ if it tests or covers the
// standard library, has a profile of its own, or imports Duet.
func recompileFlags(packages []builtPackage, p program) (flags []string, err error) {
	var fingerprints, stale []string
	differs := map[string]bool{}
	for _, built := range packages { // Each comes after those that it imports.
		path := built.ImportPath
		if !p.supplies(path) {
			if slices.ContainsFunc(built.Imports, func(imported string) bool { return differs[imported] }) {
				differs[path] = true
				stale = append(stale, path)
			}
			continue
		}
		ours, err := readObject(built.Export)
		if err != nil {
			return nil, err
		}
		theirs, err := readObject(p.archives[path])
		if err != nil {
			return nil, err
		}
		differs[path] = ours.fingerprint != theirs.fingerprint
		fingerprints = append(fingerprints, path, string(theirs.fingerprint[:]))
	}
	key := digest(fingerprints...)
	for _, path := range stale {
		flags = append(flags, "-gcflags="+path+"="+againstProgramFlag+key)
	}
	return flags, nil
}

// buildDuet builds preload in Duet's own module, with the toolchain that the linker belongs to.
func (t *toolCall) buildDuet(flags []string) (packages []builtPackage, err error) {
	s := t.settings
	s.BuildsDuet = true
	s.ProgramImports, err = filepath.Abs(t.flag("-importcfg"))
	if err != nil {
		return nil, err
	}
	toolexec, err := s.toolexecFlag()
	if err != nil {
		return nil, err
	}
	goroot := t.goroot()
	cmd := exec.Command(filepath.Join(goroot, "bin", "go"), slices.Concat(
		[]string{"list", "-deps", "-export", "-json=ImportPath,Export,Imports", toolexec},
		t.BuildFlags, flags, []string{preloadPackage})...)
	cmd.Dir = t.Source.Dir
	// An empty GOFLAGS would let the one from `go env -w` apply.
	cmd.Env = append(cmd.Environ(), "GOROOT="+goroot, "GOTOOLCHAIN=local", "GO111MODULE=on", "GOWORK=off", "GOFLAGS=-mod=readonly")
	out, err := output(cmd)
	if err != nil {
		return nil, err
	}
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var built builtPackage
		if err := decoder.Decode(&built); err != nil {
			return nil, fmt.Errorf("read the output of go list: %w", err)
		}
		if built.ImportPath != "unsafe" {
			packages = append(packages, built)
		}
	}
	return packages, nil
}
