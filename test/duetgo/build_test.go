//go:build linux

package duetgo

import (
	"debug/elf"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// contents returns all the files of a folder.
func contents(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path] = readFile(t, path)
		}
		return err
	}))
	return files
}

func TestEachVerbUsesDuetAndChangesNoFile(t *testing.T) {
	p := probeProject(t)
	bin := t.TempDir()
	p.setenv("GOBIN=" + bin)
	before := contents(t, p.dir)

	elsewhere := p.duetGo("build", "-C", p.dir, "-o", filepath.Join(bin, "built"))
	elsewhere.Dir = bin
	p.run(elsewhere)
	p.assertOnDuet(p.command(filepath.Join(bin, "built")))
	p.run(p.duetGo("install"))
	p.assertOnDuet(p.command(filepath.Join(bin, "probe")))
	assert.Equal(t, "hello\n", p.assertOnDuet(p.duetGo("run", "main.go")))
	assert.Contains(t, p.assertOnDuet(p.duetGo("test", "./...", "-v")), "--- PASS: TestEcho")

	assert.Equal(t, before, contents(t, p.dir))
}

func TestTheCacheKeepsPlainAndHookedBuildsApart(t *testing.T) {
	p := probeProject(t)
	p.buildAndProbe()
	first := readFile(t, p.path("probe"))
	assert.NotRegexp(t, `/(compile|link) `, p.run(p.duetGo("build", "-x", "-o", "probe")), "an up-to-date program needs no tool")

	p.run(p.command("go", "build", "-o", "probe"))
	_, c := p.runProbe(p.command("./probe"))
	assert.Zero(t, c)
	assert.False(t, strings.Contains(readFile(t, p.path("probe")), "duetInitFirst"), "plain go has used a hooked archive")

	log := p.logTools()
	p.buildAndProbe()
	assert.NotContains(t, log(), "/compile -o", "neither the program nor Duet is compiled again")
	assert.True(t, first == readFile(t, p.path("probe")), "the build is not reproducible")
}

// logTools sets a -toolexec of the user's own in GOFLAGS. The result returns the calls that it saw.
func (p *project) logTools() (calls func() string) {
	log := p.path("tools.log")
	p.write("my wrapper", "#!/bin/sh\nlog=$1\nshift\necho \"$*\" >>\"$log\"\nexec \"$@\"\n")
	p.setenv(fmt.Sprintf(`GOFLAGS=-trimpath -buildvcs=false '-toolexec="%s" "%s"'`, p.path("my wrapper"), log))
	return func() string { return readFile(p.t, log) }
}

func TestAnotherDuetReusesTheStandardLibrary(t *testing.T) {
	p := probeProject(t)
	p.buildAndProbe()

	checkout := t.TempDir()
	for _, name := range []string{"go.mod", "go.sum", "ext4", "fetchcache", "internal", "libos", "nic", "nvme", "switcher", "tcpip", "unmodified", "vif"} {
		p.run(p.command("cp", "-R", filepath.Join(absoluteRoot(t), name), checkout))
	}
	extra := "package preload\n\nfunc init() { println(" + strconv.Quote(checkout) + ") }\n"
	require.NoError(t, os.WriteFile(filepath.Join(checkout, "unmodified/preload/extra.go"), []byte(extra), 0o666))
	p.setenv("DUET_GO_SOURCE=" + checkout)
	log := p.logTools()
	assert.Contains(t, p.buildAndProbe(), checkout)
	compiled := regexp.MustCompile(`/compile .* -p (\S+)`).FindAllStringSubmatch(log(), -1)
	require.Len(t, compiled, 1)
	assert.Equal(t, duetModule+"/unmodified/preload", compiled[0][1])
}

func TestTheUsersFlagsApply(t *testing.T) {
	p := probeProject(t)
	p.write("tagged.go", "//go:build mine\n\npackage main\n\nvar stamp string\n\nfunc init() { println(stamp, `"+p.dir+"`) }\n")
	log := p.logTools()
	assert.Contains(t, p.buildAndProbe("-tags", "mine", "-ldflags", "-s -X main.stamp=stamped"), "stamped")
	assert.Regexp(t, `/compile .* -p main `, log())
	assert.Contains(t, log(), "/link ")
}

func TestNoCachedResultStandsInForARunOnDuet(t *testing.T) {
	p := probeProject(t)
	plain := p.duetGo("test", "./aaa")
	plain.Env = slices.DeleteFunc(append(plain.Env, "PROBE_ADDR=127.0.0.1:0"), func(entry string) bool { return strings.HasPrefix(entry, "DUET_") })
	p.run(plain)
	assert.NotContains(t, p.assertOnDuet(p.duetGo("test", "./aaa")), "(cached)")
}

func TestCoverage(t *testing.T) {
	p := probeProject(t)
	data := t.TempDir()
	p.setenv("GOCOVERDIR=" + data)
	p.buildAndProbe("-cover")
	assert.NotEmpty(t, contents(t, data))
	assert.Regexp(t, `coverage: [1-9]`, p.assertOnDuet(p.duetGo("test", "-cover", "./aaa")))
}

// The frames of a blocked read pass through edited files. They must be those of a plain build.
func TestStackTracesKeepTheirFilesAndLines(t *testing.T) {
	p := probeProject(t)
	p.assertTrueStackTraces()
}

func (p *project) assertTrueStackTraces() {
	p.write("trace/main.go", `package main

import (_ "net"; "os"; "runtime"; "runtime/debug"; "strings")

func init() { debug.PrintStack(); pcs := make([]uintptr, 9); frames := runtime.CallersFrames(pcs[:runtime.Callers(0, pcs)])
	for more := true; more; { var f runtime.Frame; f, more = frames.Next(); println("\t"+f.File+":", f.Line) } }

func main() {
	r, _, _ := os.Pipe()
	go r.Read(make([]byte, 1))
	for buffer := make([]byte, 1<<16); ; runtime.Gosched() {
		if trace := string(buffer[:runtime.Stack(buffer, true)]); strings.Contains(trace, "IO wait") {
			println(trace)
			return
		}
	}
}
`)
	positions := func(trace string) []string {
		return regexp.MustCompile(`(?m)^\t\S+\.go: ?\d+`).FindAllString(trace, -1)
	}
	plain := positions(p.run(p.command("go", "run", "./trace")))
	require.Contains(p.t, strings.Join(plain, ""), "internal/poll/fd_poll_runtime.go")
	require.Contains(p.t, strings.Join(plain, ""), "runtime/proc.go")
	assert.Subset(p.t, positions(p.run(p.duetGo("run", "./trace"))), plain)
}

func TestTheProgramServesAsItsOwnFinisher(t *testing.T) {
	p := probeProject(t)
	p.write("finisher.go", `package main

import ("os"; "path/filepath")

// It runs after package aaa has opened the link.
func init() {
	own, _ := os.Readlink("/proc/self/exe")
	all, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range all {
		if exe, _ := os.Readlink(process + "/exe"); exe == own {
			name, _ := os.ReadFile(process + "/cmdline")
			println(string(name))
		}
	}
}
`)
	p.run(p.duetGo("build", "-o", "probe"))
	out := p.runOnTAP("probe")
	assert.Contains(t, out, "duet-finisher\x00")
	assert.Contains(t, out, "hello\n")
}

func TestExitStatusesAndCompileErrorsComeThrough(t *testing.T) {
	p := probeProject(t)
	p.write("broken.go", "package main\n\nvar _ = missing\n")
	cmd := p.duetGo("build")
	assert.Equal(t, p.fail(p.command("go", "build")), p.fail(cmd))
	assert.Equal(t, 1, cmd.ProcessState.ExitCode())
}

func TestUnsupportedSetUpsAreRefusedBeforeAnythingIsBuilt(t *testing.T) {
	p := probeProject(t)
	p.write("old/go", `#!/bin/sh
[ "$1" = env ] || exec touch built
echo '{"GOVERSION": "go1.25.9", "GOOS": "linux", "GOARCH": "amd64", "GOCACHE": "/nowhere"}'
`)
	for setting, message := range map[string]string{
		"PATH=" + p.path("old"):   "supports go1.26.x and go1.27.x, not go1.25.9",
		"PATH=":                   "install Go",
		"GOOS=darwin":             "not for darwin/",
		"GOARCH=386":              "not for linux/386",
		"DUET_GO_SOURCE=" + p.dir: "is not a checkout of Duet",
	} {
		cmd := p.duetGo("build", "-o", "built")
		cmd.Env = append(cmd.Env, setting)
		assert.Contains(t, p.fail(cmd), message)
	}

	// Only the compiler can tell which toolchain a package@version has chosen.
	p.write("newer", "#!/bin/sh\n[ \"$2\" = -V=full ] || exec touch built\necho \"${1##*/} version go1.28.1\"\n")
	assert.Contains(t, p.fail(p.duetGo("build", "-toolexec", p.path("newer"))), "not go1.28.1")
	assert.NoFileExists(t, p.path("built"))
}

func TestAnUnexpectedStandardLibraryIsRefused(t *testing.T) {
	p := probeProject(t)
	goroot := strings.TrimSpace(p.run(p.command("go", "env", "GOROOT")))
	if strings.Contains(goroot, "golang.org/toolchain@") {
		t.Skip("-overlay cannot change a toolchain in the module cache")
	}
	original := filepath.Join(goroot, "src/runtime/proc.go")
	p.write("proc.txt", strings.ReplaceAll(readFile(t, original), "doInit(", "doInits("))
	p.write("overlay.json", fmt.Sprintf(`{"Replace": {%q: %q}}`, original, p.path("proc.txt")))
	assert.Contains(t, p.fail(p.duetGo("build", "-overlay", "overlay.json")), "is not as Duet expects: package runtime has no function doInit")
}

func openELF(t *testing.T, path string) *elf.File {
	f, err := elf.Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { f.Close() })
	return f
}
