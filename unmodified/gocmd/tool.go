package gocmd

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// compileRevision must change whenever the same edits and sources would be compiled into another
// archive than before, or Go's build cache would supply the old ones.
const compileRevision = "1"

// A toolCall is one call of a tool by the go command.
type toolCall struct {
	settings
	path string
	args []string
}

// RunTool runs a tool for the go command that Run started. Its arguments are Run's settings, the
// tool, and the tool's arguments.
func RunTool(args []string) error {
	if len(args) < 2 {
		return errors.New("only the go command calls this; run `duet go build`")
	}
	s, err := decodeSettings(args[0])
	if err != nil {
		return err
	}
	t := &toolCall{settings: s, path: args[1], args: args[2:]}
	name := strings.TrimSuffix(filepath.Base(t.path), ".exe")
	asksVersion := slices.Equal(t.args, []string{"-V=full"})
	switch {
	case name == "compile" && asksVersion:
		// Nothing else of duet goes into this, so a new duet does not recompile the standard library.
		return t.printVersion(digest(compileRevision, fmt.Sprintf("%q", standardEdits())))
	case name == "link" && asksVersion:
		return t.printVersion(digest(slices.Concat([]string{t.Source.Digest}, t.BuildFlags, t.Tags)...))
	case asksVersion:
	case name == "compile":
		err = t.prepareCompile()
	case name == "asm":
		t.makePackagePrivate()
	case name == "link":
		err = t.prepareLink()
	}
	if err != nil {
		return err
	}
	return replaceProcess(t.commandLine(t.args...))
}

func (t *toolCall) commandLine(args ...string) []string {
	return slices.Concat(t.UserToolexec, []string{t.path}, args)
}

func (t *toolCall) output(args ...string) ([]byte, error) {
	line := t.commandLine(args...)
	return output(exec.Command(line[0], line[1:]...))
}

// printVersion adds id to the tool's version. The go command asks for that before it builds
// anything, and makes all of it part of its cache keys.
func (t *toolCall) printVersion(id string) error {
	out, err := t.output(t.args...)
	if err != nil {
		return fmt.Errorf("ask %s for its version: %w", t.path, err)
	}
	line := strings.TrimSpace(string(out))
	_, version, _ := strings.Cut(line, " version ")
	// A user's -toolexec may have appended to the version, as this does.
	version, _, _ = strings.Cut(version, ":")
	if _, err := releaseOf(version); err != nil {
		return err
	}
	_, err = fmt.Printf("%s duet=%s\n", line, id)
	return err
}

// flag returns the value of a flag that the go command gives as two arguments, or nothing.
func (t *toolCall) flag(name string) string {
	if i := slices.Index(t.args, name); i >= 0 && i+1 < len(t.args) {
		return t.args[i+1]
	}
	return ""
}

// setFlag changes the value of a flag that the call has.
func (t *toolCall) setFlag(name, value string) { t.args[slices.Index(t.args, name)+1] = value }

// scratch returns a path in the folder that the go command made for this call, and will remove.
// The compiler trims that folder from the paths that it records.
func (t *toolCall) scratch(name string) string {
	return filepath.Join(filepath.Dir(t.flag("-importcfg")), "duet", name)
}

// setImports gives the tool another import configuration.
func (t *toolCall) setImports(c importConfig) error {
	path := filepath.Join(filepath.Dir(t.flag("-importcfg")), "importcfg.duet")
	t.setFlag("-importcfg", path)
	return writeFile(path, c.format())
}
