package gocmd

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/duet/duet/unmodified/hooks"
	"github.com/duet/duet/unmodified/stdedit"
)

const (
	duetModule     = "github.com/duet/duet"
	preloadPackage = duetModule + "/unmodified/preload"
)

func standardEdits() []stdedit.Package { return append(hooks.Packages(), initOrderEdit) }

// prepareCompile changes the arguments of a call of the compiler.
func (t *toolCall) prepareCompile() error {
	if t.flag("-importcfg") == "" {
		return nil // The go command is probing the compiler.
	}
	path := t.flag("-p")
	if t.BuildsDuet {
		if err := t.redirectImports(); err != nil {
			return err
		}
		t.makePackagePrivate()
	}
	if slices.Contains(t.args, "-std") {
		if err := t.editStandardPackage(path); err != nil {
			return err
		}
	}
	if path == "syscall" {
		// Unoptimised, the hooks pass the linker's limit for nosplit functions. The compiler ignores -N for the runtime likewise.
		t.args = slices.DeleteFunc(t.args, func(arg string) bool { return arg == "-N" })
	}
	if path == "main" {
		return t.importPreload()
	}
	return nil
}

func (t *toolCall) editStandardPackage(path string) error {
	changes := stdedit.Package{Path: path}
	for _, p := range standardEdits() {
		if p.Path == path {
			changes.Edits = append(changes.Edits, p.Edits...)
			changes.Files = append(changes.Files, p.Files...)
		}
	}
	if len(changes.Edits)+len(changes.Files) == 0 {
		return nil
	}
	version := t.flag("-goversion")
	release, err := releaseOf(version)
	if err != nil {
		return err
	}
	changes = changes.For(release)

	sources := map[string][]byte{}
	for i := t.firstFile(); i < len(t.args); i++ {
		t.args[i], err = filepath.Abs(t.args[i])
		if err != nil {
			return err
		}
		sources[t.args[i]], err = os.ReadFile(t.args[i])
		if err != nil {
			return err
		}
	}
	edited, err := changes.Apply(sources)
	if err != nil {
		return fmt.Errorf("the standard library of %s is not as Duet expects: %w; use an unchanged release of Go, or get a newer duet", version, err)
	}
	for original, text := range edited {
		i := slices.Index(t.args, original)
		t.args[i] = t.scratch(filepath.Join(strconv.Itoa(i), filepath.Base(original)))
		if err := writeFile(t.args[i], text); err != nil {
			return err
		}
	}
	for _, f := range changes.Files {
		if err := t.addFile(f.Name, f.Source); err != nil {
			return err
		}
	}
	return nil
}

// firstFile returns the index of the compiler's first source file, which -overlay may have given any name.
func (t *toolCall) firstFile() int {
	// Only the go command's own flags follow this one, and all but -pack have a value.
	i := slices.Index(t.args, "-importcfg")
	for ; i < len(t.args) && strings.HasPrefix(t.args[i], "-"); i++ {
		if t.args[i] != "-pack" {
			i++
		}
	}
	return i
}

func (t *toolCall) addFile(name, text string) error {
	path := t.scratch(name)
	t.args = append(t.args, path)
	return writeFile(path, []byte(text))
}

// importPreload makes a main package import preload, so that the linker loads it.
//
// Which archive of preload fits is known only at the link. So the import is compiled against a
// placeholder without a fingerprint, for which the linker accepts any archive.
func (t *toolCall) importPreload() error {
	imports, err := readImportConfig(t.flag("-importcfg"))
	if err != nil || imports.archives[preloadPackage] != "" {
		return err
	}
	imports.archives[preloadPackage], err = t.compilePlaceholder()
	if err != nil {
		return fmt.Errorf("compile a placeholder for %s: %w", preloadPackage, err)
	}
	if err := t.addFile("preload.go", fmt.Sprintf("package main\n\nimport _ %q\n", preloadPackage)); err != nil {
		return err
	}
	return t.setImports(imports)
}

func (t *toolCall) compilePlaceholder() (archive string, err error) {
	source, archive := t.scratch("placeholder.go"), t.scratch("placeholder.a")
	// An importer initialises only those packages that have work to do.
	if err := writeFile(source, []byte("package preload\n\nfunc init() { println() }\n")); err != nil {
		return "", err
	}
	// The user's -toolexec is left out, since this is no package of the build.
	if _, err := output(exec.Command(t.path, "-p", preloadPackage, "-o", archive, "-pack", source)); err != nil {
		return "", err
	}
	o, err := readObject(archive)
	if err != nil {
		return "", err
	}
	content, err := os.ReadFile(archive)
	if err != nil {
		return "", err
	}
	return archive, writeFile(archive, bytes.ReplaceAll(content, o.fingerprint[:], make([]byte, len(o.fingerprint))))
}
