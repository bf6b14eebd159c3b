package gocmd

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// Verbs are the commands of go that Run takes.
var Verbs = []string{"build", "install", "run", "test"}

// Config tells Run about the program that calls it.
type Config struct {
	// Source is Duet's module.
	Source fs.FS

	// Checkout, if it is set, is a folder to take Duet's module from instead.
	Checkout string

	// ToolCommand is a command line that passes the arguments after it to RunTool.
	ToolCommand []string
}

// Run runs the go command with the given arguments, of which the first is one of Verbs.
func Run(c Config, args []string) error {
	line, err := parseCommandLine(args)
	if err != nil {
		return err
	}
	goProgram, err := exec.LookPath("go")
	if err != nil {
		return fmt.Errorf("%w; install Go from https://go.dev/dl", err)
	}
	env, err := readGoEnv(goProgram, line)
	if err != nil {
		return err
	}
	// With package@version the module chooses the toolchain, so only RunTool learns which it is.
	if !line.namesVersion() {
		if _, err := releaseOf(env.GOVERSION); err != nil {
			return err
		}
	}
	if env.GOOS != "linux" || env.GOARCH != "amd64" && env.GOARCH != "arm64" {
		return fmt.Errorf("duet go builds for linux/amd64 and linux/arm64, not for %s/%s; set GOOS and GOARCH, or use plain go", env.GOOS, env.GOARCH)
	}
	flags, err := parseGOFLAGS(env.GOFLAGS)
	if err != nil {
		return err
	}
	flags = append(flags, line.flags...)
	if line.verb == "test" && mustRunAfresh(flags, os.Environ()) {
		line.rest = slices.Insert(line.rest, 0, "-count=1")
	}
	s, err := settingsFor(flags, line.dir)
	if err != nil {
		return err
	}
	if c.Checkout != "" {
		s.Source, err = useCheckout(c.Source, c.Checkout)
	} else {
		s.Source, err = unpackSource(c.Source, filepath.Join(env.GOCACHE, "duet"))
	}
	if err != nil {
		return err
	}
	s.ToolCommand = c.ToolCommand
	toolexec, err := s.toolexecFlag()
	if err != nil {
		return err
	}
	return replaceProcess(append([]string{goProgram}, line.with(toolexec)...))
}

// mustRunAfresh reports whether go test needs -count=1. Its cache watches only the variables that are
// read while tests run, and Duet may read its own before that.
func mustRunAfresh(flags []goFlag, environ []string) bool {
	isCount := func(f goFlag) bool { return f.name == "count" || f.name == "test.count" }
	isSetting := func(entry string) bool {
		return strings.HasPrefix(entry, "DUET_") && !strings.HasPrefix(entry, "DUET_GO_SOURCE=")
	}
	return slices.ContainsFunc(environ, isSetting) && !slices.ContainsFunc(flags, isCount)
}

// goEnv holds what `go env` says of the variables that the fields are named after.
type goEnv struct{ GOVERSION, GOOS, GOARCH, GOFLAGS, GOCACHE string }

func readGoEnv(goProgram string, line commandLine) (env goEnv, err error) {
	cmd := exec.Command(goProgram, "env", "-json", "GOVERSION", "GOOS", "GOARCH", "GOFLAGS", "GOCACHE")
	cmd.Dir = line.dir
	if line.namesVersion() {
		// The go command then ignores the current module, as it does a go.mod in this folder.
		cmd.Dir = os.TempDir()
		cmd.Env = append(cmd.Environ(), "GOWORK=off")
	}
	out, err := output(cmd)
	if err != nil {
		return env, fmt.Errorf("go env: %w", err)
	}
	if err := json.Unmarshal(out, &env); err != nil {
		return env, fmt.Errorf("read the output of go env: %w", err)
	}
	if !filepath.IsAbs(env.GOCACHE) {
		return env, fmt.Errorf("GOCACHE is %q; set it to the absolute path of a folder for Go's build cache", env.GOCACHE)
	}
	return env, nil
}

// output runs a command, and puts its complaints into the error if it fails.
func output(cmd *exec.Cmd) ([]byte, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil && stderr.Len() > 0 {
		err = fmt.Errorf("%w\n%s", err, bytes.TrimSpace(stderr.Bytes()))
	}
	return out, err
}

// settingsFor picks out the flags that matter to Duet's part of the build. dir is the value of -C.
func settingsFor(flags []goFlag, dir string) (s settings, err error) {
	last := map[string]goFlag{}
	for _, f := range flags {
		last[f.name] = f
		if slices.Contains(inheritedFlags, f.name) {
			s.BuildFlags = append(s.BuildFlags, f.String())
		}
	}
	for _, f := range []goFlag{last["buildmode"], last["compiler"], last["linkshared"]} {
		if slices.Contains(refusedFlags, f.String()) {
			return s, fmt.Errorf("duet go cannot build with %s, since Duet and its standard library must be linked into the program itself; leave the flag out, or use plain go", f)
		}
	}
	if profile := last["pgo"].value; profile != "" && profile != "auto" && profile != "off" {
		if !filepath.IsAbs(profile) {
			if profile, err = filepath.Abs(filepath.Join(dir, profile)); err != nil {
				return s, err
			}
		}
		s.BuildFlags = append(s.BuildFlags, "-pgo="+profile)
	}
	// The go command takes commas, and spaces as it did before Go 1.13.
	s.Tags = strings.FieldsFunc(last["tags"].value, func(r rune) bool { return strings.ContainsRune(`, '"`, r) })
	s.UserToolexec, err = splitQuoted(last["toolexec"].value)
	if err != nil {
		return s, fmt.Errorf("-toolexec: %w", err)
	}
	if len(s.UserToolexec) > 0 && strings.ContainsRune(s.UserToolexec[0], filepath.Separator) && !filepath.IsAbs(s.UserToolexec[0]) {
		// Duet's packages are built in another folder.
		s.UserToolexec[0], err = filepath.Abs(filepath.Join(dir, s.UserToolexec[0]))
	}
	return s, err
}

// inheritedFlags decide how packages are compiled, so Duet's are built with them too.
var inheritedFlags = []string{"asan", "asmflags", "buildmode", "gcflags", "installsuffix", "modcacherw", "msan", "race", "trimpath"}

var refusedFlags = []string{"-buildmode=plugin", "-buildmode=shared", "-compiler=gccgo", "-linkshared=true"}
